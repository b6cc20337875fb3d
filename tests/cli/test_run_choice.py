"""With no RUN, a command takes the newest run, but never another project's in silence."""

import pytest
from msgspec.structs import replace

from repairer.cli.runs import chosen_record, record_to_apply
from repairer.record.log import Recorder
from repairer.record.runs import PATCH_NAME
from repairer.stops import Stop, StopReason
from tests.record.samples import started, stopped


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Records (project, has a patch) as run0, run1 and so on. The working directory is shop/src."""
    (tmp_path / "shop/src").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "shop/src")

    def record(*outcomes):
        for number, (project, patched) in enumerate(outcomes):
            (directory := tmp_path / f"runs/run{number}").mkdir(parents=True)
            recorder = Recorder(directory / "events.jsonl")
            event = started(f"2026-01-01T1{number}:00:00+00:00")
            recorder.emit(replace(event, path=str(tmp_path / project)))
            recorder.close(stopped(StopReason.ACCEPTED if patched else StopReason.BAD_INPUT))
            if patched:
                (directory / PATCH_NAME).touch()
        return tmp_path / "runs"

    return record


@pytest.mark.parametrize("choose", [chosen_record, record_to_apply])
def test_another_projects_run_is_named(runs, capsys, choose):
    assert choose(None, runs(("shop", True), ("blog", True))).parent.name == "run1"
    assert "blog; this directory's is run0." in capsys.readouterr().err


def test_apply_names_the_patch_that_a_mistyped_command_hid(runs):
    with pytest.raises(Stop, match=r"\(bad_input\) has no .*`repairer apply run0`"):
        record_to_apply(None, runs(("shop", True), ("shop", False)))


@pytest.mark.parametrize(
    ("older", "newest"), [("blog", "wiki"), ("shop", "shop"), ("shop", "shop/src/part")]
)
def test_the_newest_run_is_taken_when_it_is_unambiguous(runs, capsys, older, newest):
    directory = runs((older, True), (newest, True))
    assert record_to_apply(None, directory) == chosen_record(None, directory)
    assert chosen_record(None, directory).parent.name == "run1"
    assert capsys.readouterr().err == ""
