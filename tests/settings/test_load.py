import os
import re

import msgspec
import pytest

from repairer.settings.load import load_settings, resumed_settings
from repairer.settings.model import Settings, describe_settings
from repairer.stops import Stop, StopReason
from tests.support.repos import write_files


@pytest.fixture
def load(tmp_path):
    def load(flags=(), environ=(), own=None, pyproject=None):
        files = {"repairer.toml": own, "pyproject.toml": pyproject}
        directory = write_files(tmp_path / "p", {k: v for k, v in files.items() if v is not None})
        return load_settings(dict(flags), directory, dict(environ))

    return load


def test_nothing_given_means_the_defaults(load):
    assert load(environ={"REPAIRER_JOBS": "", "REPAIRER_LIVE_TESTS": "1"}) == Settings()


def test_flags_beat_variables_which_beat_files(load):
    settings = load(
        {"seed": "1"},
        {"REPAIRER_SEED": "2", "REPAIRER_MAX_DEPTH": "2"},
        own="seed = 3\nmax-depth = 3\nmax_seconds = 3",
        pyproject="[tool.repairer]\nmax-seconds = 4\ntest-timeout = 4",
    )
    assert settings == Settings(seed=1, max_depth=2, max_seconds=3, test_timeout=4)


def test_lists_split_at_commas_unless_their_flag_repeats(load):
    settings = load(
        {"sandbox": " Process, docker,", "target": ("t.py::a[1,2]", "t.py::b c")},
        {"REPAIRER_TEST_ARGS": "-k 'a or b'", "REPAIRER_PRICE": "m=1,2", "REPAIRER_MODEL": "a,b"},
    )
    assert (settings.sandbox, settings.model) == (("process", "docker"), ("a", "b"))
    assert settings.target == ("t.py::a[1,2]", "t.py::b c")
    assert (settings.test_args, settings.price) == (("-k", "a or b"), ("m=1,2",))


def test_protection_adds_up(load):
    settings = load({"protect": ("a",)}, {"REPAIRER_PROTECT": "b"}, own='protect = ["c", "a"]')
    assert settings.protect == ("a", "b", "c")


def test_a_repository_may_only_lower_the_cost_cap(load):
    assert load(own="max-cost = 0.5").max_cost == 0.5
    assert load({"max_cost": "9"}, own="max-cost = 50").max_cost == 9
    with pytest.raises(Stop, match="may only lower"):
        load(own="max-cost = 50")


def test_the_allow_list_holds_nothing_that_reaches_the_host():
    allowed = {setting.name for setting in describe_settings() if setting.repo}
    assert allowed.isdisjoint(
        {"sandbox", "python", "image", "allow_edit", "model", "price", "issue", "runs_dir", "jobs"}
    )


@pytest.mark.parametrize(
    "setting", [s for s in describe_settings() if not s.repo], ids=lambda s: s.name
)
def test_a_repository_may_set_nothing_else(load, setting):
    with pytest.raises(Stop, match=f"may not set {setting.key}.*pyproject.toml.*{setting.flag}"):
        load(pyproject=f"[tool.repairer]\n{setting.key} = 'x'")


@pytest.mark.parametrize(
    "given, message",
    [
        ({"flags": {"max_seconds": "5m"}}, "--max-seconds is '5m', but must be a number, above 0"),
        ({"flags": {"max_seconds": "nan"}}, "--max-seconds is 'nan'"),
        ({"flags": {"max_cost": "1,5"}}, "--max-cost is '1,5'"),
        ({"flags": {"seed": "1.5"}}, "must be a whole number"),
        ({"flags": {"sandbox": "podman"}}, "each one of bubblewrap, docker, process"),
        ({"flags": {"sandbox": ","}}, "one or more"),
        (
            {"environ": {"REPAIRER_JOBS": "0"}},
            "REPAIRER_JOBS is '0', but must be a whole number, at",
        ),
        ({"environ": {"REPAIRER_MAXCOST": "1"}}, "did you mean REPAIRER_MAX_COST?"),
        ({"environ": {"REPAIRER_TEST_ARGS": "-k 'a"}}, "open quote"),
        ({"own": "max-cost = nan"}, "repairer.toml is nan"),
        ({"own": "max-seconds = inf"}, "repairer.toml is inf"),
        ({"own": "seed = true"}, "must be a whole number"),
        ({"own": "target = [1]"}, "each text"),
        ({"own": 'target = ["a\\u0000"]'}, "each text"),
        ({"own": b'target = ["caf\xe9"]'}, "UTF-8"),
        ({"own": "max-second = 1"}, "repairer.toml is not a setting; did you mean max-seconds?"),
        ({"own": "max-depth = 1\nmax_depth = 2"}, "two spellings"),
        ({"own": "seed = 1\nseed: 2"}, "line 2"),
        ({"own": "strategy = “best-first”"}, "typographic"),
        ({"own": "seed =\u00a01\n"}, "no-break"),
        ({"own": "[tool.repair]\nseed = 1"}, "is not a setting"),
        ({"own": "seed = " + "[" * 2000}, "not valid TOML"),
        ({"own": "#" * (2 << 20)}, "too large"),
        ({"pyproject": "[tool.repairer]\nseed ="}, "pyproject.toml is not valid TOML"),
        ({"pyproject": "[[tool.repairer]]\nseed = 1"}, "not a table"),
        ({"pyproject": "[repairer]\nseed = 1"}, "[tool.repairer]"),
        ({"pyproject": "[tools.repairer]\nseed = 1"}, "[tool.repairer]"),
    ],
)
def test_a_bad_setting_names_its_source_and_the_remedy(load, given, message):
    with pytest.raises(Stop, match=re.escape(message)) as caught:
        load(**given)
    assert caught.value.reason is StopReason.BAD_INPUT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "latin-1"])
@pytest.mark.parametrize("header", ["", "[repairer]", "[tool.repairer]"])
def test_a_file_reads_the_same_however_it_is_saved(load, header, encoding):
    text = f'{header}\r\n# café\r\nMax_Seconds = "60"\r\ntest-args = "-q tests"'
    assert load(own=text.encode(encoding)) == Settings(max_seconds=60, test_args=("-q", "tests"))


@pytest.mark.parametrize(
    "text",
    ["tool.repairer.seed = 4", "[tool]\nrepairer = { seed = 4 }", '[ tool . "repairer" ]\nseed=4'],
)
def test_every_spelling_of_the_section_is_found(load, text):
    assert load(pyproject=text).seed == 4


@pytest.mark.parametrize(
    "text",
    ['[project\ndependencies = ["repairer"]', "# [tool.repairer]\n[broken", "tool = 1", b"\xff"],
)
def test_a_pyproject_without_our_section_is_ignored(load, text):
    assert load(pyproject=text) == Settings()


def test_a_pasted_code_fence_is_ignored(load):
    assert load(own="```toml\nseed = 4\n```\n").seed == 4


def test_pipes_and_links_out_of_the_project_are_not_read(load, tmp_path):
    write_files(tmp_path, {"outside.toml": "seed = 4", "p/config/inside.toml": "seed = 5"})
    os.mkfifo(tmp_path / "p" / "pyproject.toml")
    link = tmp_path / "p" / "repairer.toml"
    for target, seed in [("../outside.toml", 0), ("repairer.toml", 0), ("config/inside.toml", 5)]:
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        assert load().seed == seed


def test_resuming_keeps_the_stored_settings_under_new_flags():
    first = Settings(max_cost=1, test_args=("-k", "a, b"), protect=("a",), jobs=2, issue=" x ")
    stored = msgspec.json.decode(msgspec.json.encode(first)) | {"since_removed": 1}
    resumed = resumed_settings(stored, {"max_cost": "5", "protect": ("b",)})
    assert resumed == msgspec.structs.replace(first, max_cost=5, protect=("b", "a"))


def test_descriptions_give_a_command_line_all_that_it_needs():
    by_name = {setting.name: setting for setting in describe_settings()}
    assert tuple(by_name) == Settings.__struct_fields__
    jobs, protect = by_name["jobs"], by_name["protect"]
    assert (jobs.flag, jobs.metavar, jobs.default, jobs.switch) == ("--jobs", "N", None, False)
    assert (protect.repeat, protect.repo, by_name["sandbox"].repeat) == (True, True, False)
    assert all(setting.help for setting in by_name.values())
