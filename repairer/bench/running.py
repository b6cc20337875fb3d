"""Checking a suite's tasks and running arms on them, all as orders for the batch machinery."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from repairer.batch.dispatch import Dispatcher
from repairer.batch.environments import cache_dir
from repairer.batch.orders import BatchTask, Matching, Outcome
from repairer.bench.arms import Method
from repairer.bench.cases import Case, prepare
from repairer.bench.suite import BenchTask
from repairer.bench.trials import Trial, read_trial
from repairer.record.reader import load_state
from repairer.record.result import Result
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line

# A check is made without these, so that a change of model or budget repeats none.
_NOT_FOR_CHECKS = (
    *("model", "effort", "instructions", "issue", "critics", "price", "votes", "min_delta"),
    *("max_cost", "max_tokens", "max_seconds", "max_candidates", "max_depth", "strategy"),
)


class Omission(Struct, frozen=True):
    """A task that does not count, or a run that could not be made."""

    id: str
    stop_reason: StopReason
    message: str


class Bench:
    def __init__(self, dispatcher: Dispatcher, settings: Mapping[str, Any]) -> None:
        self.invalid: list[Omission] = []
        self.unfinished: list[Omission] = []
        self._dispatcher, self._settings = dispatcher, settings

    def valid_cases(self, tasks: Sequence[BenchTask]) -> list[Case]:
        """Those that fail before their reference fix and pass after it."""
        cases = self._prepared(tasks)
        checks = [
            (case, full, self._check(case, case.reference_file, f"reference {case.task.id}", full))
            for case in cases
            for full in (False, True)[: 1 + bool(case.task.held_back)]
        ]
        outcomes = self._dispatcher.run("Checking the tasks", [order for *_, order in checks])
        for case, full, order in checks:
            if case in cases and (stop := _objection(outcomes[order.id].result, not full)):
                cases.remove(case)
                self._leave_out(case.task, stop)
        if not cases:
            first = self.invalid[0]
            raise Stop(first.stop_reason, f"No task counts. {first.id}: {first.message}")
        return cases

    def trials(self, arm: Method, cases: Sequence[Case], seeds: int) -> list[Trial]:
        """One arm at a time, so that the next finds this one's replies in the cache."""
        plan = [(c, seed, self._search(arm, c, seed)) for seed in range(seeds) for c in cases]
        outcomes = self._dispatcher.run(arm.name, [order for _, _, order in plan])
        checks = {
            order.id: self._check(case, Path(patch), f"held back {order.id}", full=True)
            for case, _, order in plan
            if case.task.held_back and (patch := outcomes[order.id].result.patch_file)
        }
        checked = self._dispatcher.run(f"{arm.name}, held-back tests", list(checks.values()))
        trials = []
        for case, seed, order in plan:
            held_back = checked[checks[order.id].id] if order.id in checks else None
            if self._counts(order, outcomes[order.id]) and self._counts(order, held_back):
                trial = read_trial(arm, case, seed, outcomes[order.id])
                passed = held_back is not None and held_back.result.patch_file is not None
                trials.append(replace(trial, held_back=passed) if case.task.held_back else trial)
        return trials

    def _prepared(self, tasks: Sequence[BenchTask]) -> list[Case]:
        cases = []
        self._dispatcher.listener.note("Preparing the tasks; any that are new are downloaded.")
        for task in tasks:
            self._dispatcher.check()
            try:
                cases.append(prepare(task))
            except Stop as stop:
                self._dispatcher.check()  # Ctrl-C ends pip too, which is not the task's fault.
                self._leave_out(task, stop)
        return cases

    def _leave_out(self, task: BenchTask, stop: Stop) -> None:
        self.invalid.append(Omission(task.id, stop.reason, stop.message))
        self._dispatcher.listener.note(f"{task.id} does not count. {stop.message}")

    def _counts(self, order: BatchTask, outcome: Outcome | None) -> bool:
        if outcome and not outcome.finished:
            omission = Omission(order.id, outcome.result.stop_reason, outcome.result.message)
            if omission not in self.unfinished:
                self.unfinished.append(omission)
        return outcome is None or outcome.finished

    def _search(self, arm: Method, case: Case, seed: int) -> BatchTask:
        own = {"seed": seed, "test_args": case.task.test_args, "memory": False}
        cache = cache_dir() / "replies" / case.directory.name
        return BatchTask(
            f"{arm.run_name} {case.task.id} seed {seed}",
            str(case.tree),
            settings={**self._settings, **arm.settings, **own},
            requires=case.task.requires,
            matching=Matching(str(cache), arm.blind) if arm.uses_model else None,
            shares_baseline=True,
        )

    def _check(self, case: Case, patch: Path, name: str, full: bool) -> BatchTask:
        task = case.task
        settings = {k: v for k, v in self._settings.items() if k not in _NOT_FOR_CHECKS}
        # Named, in case `test_args` or the project's own settings would not collect them.
        test_args = (*task.test_args, *(task.held_back if full else ()))
        return BatchTask(
            name + " in full" * full,
            str(case.full_tree if full else case.tree),
            settings={**settings, "test_args": test_args},
            patch=patch.read_bytes(),
            requires=task.requires,
            shares_baseline=True,
        )


def _objection(result: Result, must_fail_before: bool) -> Stop | None:
    if result.stop_reason is StopReason.REJECTED:
        return bad_input(f"Its reference fix is rejected ({one_line(result.critique or '', 200)}).")
    if result.stop_reason is not StopReason.ACCEPTED:
        return Stop(result.stop_reason, result.message)
    assert result.record
    if must_fail_before and not load_state(Path(result.record)).targets:
        return bad_input("No test fails before its reference fix; add one that shows the bug.")
    return None
