import pytest

from repairer.record import events
from repairer.record.log import Recorder
from repairer.record.runs import create_run_dir, find_record, list_runs
from repairer.stops import Stop
from tests.record.samples import started, stopped
from tests.support.repos import write_files


def begin(runs, name, when="2026-01-01T10:00:00+00:00"):
    (runs / name).mkdir()
    recorder = Recorder(runs / name / "events.jsonl")
    recorder.emit(started(when))
    return recorder


def test_run_directories_are_private_and_distinct(tmp_path):
    first, second = (create_run_dir(tmp_path / "new" / "runs") for _ in range(2))
    assert first != second
    assert first.stat().st_mode & 0o077 == 0


def test_a_runs_directory_that_cannot_be_made_is_named(tmp_path):
    write_files(tmp_path, {"file": ""})
    with pytest.raises(Stop, match="--runs-dir"):
        create_run_dir(tmp_path / "file")


def test_runs_are_listed_newest_first_across_time_zones(tmp_path):
    begin(tmp_path, "a", "2026-01-01T12:00:00+05:00").close(stopped())
    begin(tmp_path, "b", "2026-01-01T08:00:00+00:00").close(events.Noted("killed here"))
    running = begin(tmp_path, "c", "2026-01-01T09:00:00+00:00")
    write_files(tmp_path, {"d/events.jsonl": "rubbish", "objects/x": ""})
    assert [(run.directory.name, run.outcome) for run in list_runs(tmp_path)] == [
        ("c", "running"),
        ("b", "died"),
        ("a", "time_budget"),
        ("d", "unreadable"),
    ]
    running.close()


def test_a_run_is_found_by_any_of_its_names(tmp_path):
    begin(tmp_path, "run-abc").close()
    begin(tmp_path, "run-xbc", "2025-01-01T10:00:00+00:00").close()
    record = tmp_path / "run-abc" / "events.jsonl"
    for name in (None, "run-abc", "abc", str(record), str(record.parent)):
        assert find_record(name, tmp_path) == record
    with pytest.raises(Stop, match="give the whole id"):
        find_record("bc", tmp_path)
    for name in ("other", "x" * 300):
        with pytest.raises(Stop, match="There is no run"):
            find_record(name, tmp_path)


def test_no_runs_yet(tmp_path):
    with pytest.raises(Stop, match="start one"):
        find_record(None, tmp_path / "absent")
