import codecs

import pytest

from repairer.guard.change import split_change
from repairer.guard.commands import Commands
from repairer.guard.doctests import with_examples_of
from repairer.guard.edited_tests import EditedTests
from repairer.guard.edited_tests import TestFunction as Function
from repairer.patch.patch import Patch
from repairer.workspace.changes import Change
from repairer.workspace.snapshot import take_snapshot
from tests.support.repos import write_files

MODULE = 'def cost():\n    """Gives it in \xa3.\n\n    >>> cost()\n    {}\n    """\n    return {}\n'
TEST = "def test_cost():\n    assert cost('\xa3', 1) == {}\n"
FILES = {
    "shop.py": "def cost():\n    return 5\n",
    "tests/test_shop.py": TEST.format(5),
    "tests/data/cost.json": "5\n",
    "pyproject.toml": "[project]\nversion = '1'\n",
    "tox.ini": "[tox]\n",
    "Makefile": "test:\n",
}
SAVED_AS = {
    "plain": str.encode,
    "BOM": lambda text: codecs.BOM_UTF8 + text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "Latin-1": lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
}


@pytest.fixture
def split(tmp_path):
    before = take_snapshot(write_files(tmp_path / "shop", FILES), tmp_path / "runs/one")

    def run(changed, **commands):
        patch = Patch.between(before, {path: text.encode() for path, text in changed.items()})
        return split_change(Change(before, before.patched(patch)), Commands(**commands))

    return run


@pytest.mark.parametrize(
    ("path", "text", "is_test"),
    [
        ("tests/data/cost.json", "7\n", True),
        ("conftest.py", "", True),
        ("tests/sample/setup.cfg", "", True),
        ("pyproject.toml", "[tool.pytest.ini_options]\naddopts = '-k no'\n", True),
        ("tox.ini", "[pytest]\naddopts = -k no\n", True),
        ("README.md", ">>> 1\n1\n", True),
        ("pyproject.toml", "[project]\nversion = '2'\n", False),
        ("tox.ini", "[tox]\nenvlist = py\n", False),
        ("Makefile", "docs:\n", False),
        ("README.md", "Text\n", False),
    ],
)
def test_only_what_decides_the_tests_is_put_back_for_the_old_tests(split, path, text, is_test):
    found = split({path: text})
    assert (found.refusals, path in found.old_tests) == ((), is_test)


def test_a_build_script_is_refused_when_a_command_may_use_it(split):
    [refusal] = split({"Makefile": "test:\n\ttrue\n"}, test="make test").refusals
    assert refusal.startswith("Makefile")


def test_a_test_file_may_not_shadow_a_module(split):
    [refusal] = split({"tests/json.py": ""}).refusals
    assert "in place of the module json" in refusal


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_module_takes_the_examples_of_another_version(save):
    old, new = save(MODULE.format(5, 5)), save(MODULE.format(7, 7))
    assert with_examples_of(old, new) == save(MODULE.format(5, 7))
    bare = save("def cost():\n    return 7\n")
    assert with_examples_of(old, bare) == save(MODULE.format(5, 7))
    assert with_examples_of(bare, new) == bare


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_how_a_test_file_is_saved_is_no_edit(save):
    test, before = Function("test_a.py", "test_cost"), {"test_a.py": TEST.format(5).encode()}

    def values(expected):
        edited = EditedTests(before, {"test_a.py": save(TEST.format(expected))}, before)
        return [(value.old, value.new) for _, value in edited.between(test, test).values]

    assert (values(5), values(7)) == ([], [("5", "7")])


@pytest.mark.parametrize(
    ("body", "is_renamed"), [("cost('\xa3', 1) > 2", True), ("cost('$', 9) == 5", False)]
)
def test_an_added_test_succeeds_a_deleted_one_only_with_the_same_inputs(body, is_renamed):
    before = {"test_a.py": TEST.format(5).encode()}
    after = {"test_a.py": f"def test_other():\n    assert {body}\n".encode()}
    old, new = (Function("test_a.py", name) for name in ("test_cost", "test_other"))
    assert bool(EditedTests(before, after, before).successors([old], [new])) == is_renamed


def test_a_new_executable_file_is_guarded_like_any_other(tmp_path):
    before = take_snapshot(write_files(tmp_path / "shop", FILES), tmp_path / "runs/one")
    write_files(tmp_path / "shop", {"sitecustomize.py": "import os\n"})
    (tmp_path / "shop/sitecustomize.py").chmod(0o755)
    after = take_snapshot(tmp_path / "shop", tmp_path / "runs/two")
    found = split_change(Change(before, after), Commands())
    assert "sitecustomize.py" in found.refusals[0]
    assert "sitecustomize.py" not in found.start
