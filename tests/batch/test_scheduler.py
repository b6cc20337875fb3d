"""The money and the retries, with an executor whose outcomes are scripted."""

from concurrent.futures import Future
from pathlib import Path

import msgspec
import pytest

from repairer.batch.executors import WorkerLost
from repairer.batch.scheduler import Dispatcher, Journal
from repairer.batch.tasks import read_tasks
from repairer.batch.transfer import Assignment, BatchTask, Outcome
from repairer.cli.batch import ProgressBar
from repairer.publish.options import Publishing
from repairer.record.events import Result
from repairer.stops import Stop, StopReason
from tests.support.repos import write_files


class ScriptedExecutor:
    can_read_repos = shares_runs_dir = True

    def __init__(self, work):
        self.work, self.given = work, []

    def slots(self):
        return 8

    def submit(self, data):
        assignment, future = msgspec.json.decode(data, type=Assignment), Future()
        self.given.append((assignment.task.id, assignment.allowance_usd))
        try:
            future.set_result(msgspec.json.encode(self.work(assignment)))
        except WorkerLost as error:
            future.set_exception(error)
        return future


def needing(usd):
    def work(assignment):
        hit_total_cap = assignment.allowance_usd < usd
        reason = StopReason.COST_BUDGET if hit_total_cap else StopReason.ACCEPTED
        result = Result(stop_reason=reason, message="", record=__file__)
        return Outcome(result, spent_usd=0 if hit_total_cap else usd, hit_total_cap=hit_total_cap)

    return work


def model_tasks(names, **settings):
    return [
        BatchTask(n, "/x", settings={"proposer": ["model"], "max_cost": 2, **settings})
        for n in names
    ]


@pytest.fixture
def dispatch(tmp_path):
    def run(tasks, work, cap_usd, fresh=False):
        executor = ScriptedExecutor(work)
        with Journal(tmp_path / "journal", fresh) as journal:
            outcomes = Dispatcher(executor, journal, tmp_path, cap_usd, ProgressBar()).run(
                "", tasks
            )
        reasons = {name: outcome.result.stop_reason for name, outcome in outcomes.items()}
        return reasons, executor.given, journal.charged_usd

    return run


def test_the_total_cap_holds_across_workers_and_restarts(dispatch):
    tasks = [*model_tasks("abcde"), BatchTask("free", "/x", settings={"proposer": ["templates"]})]
    reasons, given, charged = dispatch(tasks, needing(1.5), cap_usd=5)
    assert [task for task in given if task[1]] == [("a", 2), ("b", 2), ("c", 2), ("d", 0.5)]
    assert reasons == dict.fromkeys([*"abc"], "accepted") | dict.fromkeys(
        [*"de", "free"], "cost_budget"
    )
    assert charged == 4.5

    reasons, given, charged = dispatch(tasks[:5], needing(1.5), cap_usd=8)
    assert (given, charged) == ([("d", 2), ("e", 2)], 7.5)
    assert set(reasons.values()) == {"accepted"}


def test_a_changed_task_or_a_fresh_start_runs_again(dispatch):
    dispatch(model_tasks("a"), needing(1), cap_usd=9)
    assert dispatch(model_tasks("a", jobs=4), needing(1), cap_usd=9)[1:] == ([], 1)
    assert dispatch(model_tasks("a", max_depth=2), needing(1), cap_usd=9)[1:] == ([("a", 2)], 2)
    assert dispatch(model_tasks("a"), needing(1), cap_usd=9, fresh=True)[1:] == ([("a", 2)], 1)


def test_new_publishing_options_take_no_new_search_and_no_money(dispatch):
    def to(**options):
        return [msgspec.structs.replace(*model_tasks("a"), publishing=Publishing(**options))]

    def work(assignment):
        result = Result(
            stop_reason=StopReason.ACCEPTED, message="", record=__file__, patch_file="x"
        )
        return Outcome(result, spent_usd=0 if assignment.searched else 2)

    assert dispatch(to(), work, cap_usd=2)[1:] == ([("a", 2)], 2)
    assert dispatch(to(pr=True, remote="https://u:1@h/a"), work, cap_usd=2)[1:] == ([("a", 0)], 2)
    assert dispatch(to(pr=True, remote="https://u:2@h/a"), work, cap_usd=2)[1:] == ([], 2)
    assert dispatch(to(), work, cap_usd=2)[1:] == ([], 2)


def test_a_task_that_kills_every_worker_is_charged_in_full_and_given_up(dispatch):
    def work(assignment):
        if assignment.task.id == "a":
            raise WorkerLost("killed")
        return needing(1)(assignment)

    reasons, _, charged = dispatch(model_tasks("ab"), work, cap_usd=20)
    assert (reasons, charged) == ({"a": "internal_error", "b": "accepted"}, 3 * 2 + 1)


def test_a_lost_scheduler_stops_the_batch_and_costs_nothing(dispatch):
    def work(assignment):
        raise Stop(StopReason.ENVIRONMENT_BROKEN, "The scheduler is gone.")

    with pytest.raises(Stop, match="scheduler is gone"):
        dispatch(model_tasks("abc"), work, cap_usd=4)
    assert dispatch(model_tasks("ab"), needing(1), cap_usd=4)[1:] == ([("a", 2), ("b", 2)], 2)


def test_a_task_finished_by_release_a75ca63_is_not_run_again(dispatch, tmp_path):
    journal = (Path(__file__).with_name("data") / "journal-a75ca63.jsonl").read_text()
    (tmp_path / "journal").write_text(journal.replace("/tmp/example/runs", str(tmp_path)))
    write_files(tmp_path, {"20261226-104121-cf6518/events.jsonl": ""})
    (tmp_path / "tasks.jsonl").write_text(
        '{"id": "shop", "repo": "/tmp/example/shop", "proposer": "templates", '
        '"sandbox": "bubblewrap"}'
    )
    (task,) = read_tasks(tmp_path / "tasks.jsonl", {"jobs": 1})
    task = msgspec.structs.replace(task, repo="/tmp/example/shop")  # /tmp may be a link.
    assert dispatch([task], needing(0), cap_usd=1) == ({"shop": "accepted"}, [], 0)


def test_a_journal_outlives_a_kill_and_admits_one_process(tmp_path):
    path = tmp_path / "journal"
    with Journal(path) as journal:
        journal.begin(model_tasks("a")[0], 2)
        with pytest.raises(Stop, match="Another process"):
            Journal(path)
    path.write_bytes(path.read_bytes() + b'{"format":1,"id":"a","us')
    with Journal(path) as journal:
        journal.begin(model_tasks("a")[0], 2)
    with Journal(path) as journal:
        assert (journal.charged_usd, journal.searched(model_tasks("a")[0])) == (4, None)
    path.write_bytes(b'{"format":2,"id":"a","usd":0}\n')
    with pytest.raises(Stop, match="upgrade repairer"):
        Journal(path)
