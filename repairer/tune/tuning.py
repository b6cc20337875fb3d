"""Rounds of rewriting. Training shows the failures, validation decides, and the test reports."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from repairer.batch.dispatch import Dispatcher
from repairer.bench import estimates
from repairer.bench.arms import Method
from repairer.bench.estimates import Estimate
from repairer.bench.running import Bench
from repairer.bench.suite import BenchTask
from repairer.bench.summary import by_task
from repairer.bench.trials import Trial
from repairer.propose.model.instructions import GUIDANCE
from repairer.settings.load import resumed_settings
from repairer.stops import Stop
from repairer.tune.coach import rewrite
from repairer.tune.splits import split


class Round(Struct, frozen=True):
    outcome: Literal["kept", "no_better", "no_text"]
    failures: int  # In the training split.
    validation: float | None = None


class Tuning(Struct, frozen=True, kw_only=True):
    """Programs depend on its keys: add freely, rename nothing."""

    schema: int = 1
    instructions: str
    splits: dict[str, list[str]]
    validation_before: float
    rounds: list[Round]
    test_before: Estimate
    test_after: Estimate
    test_gain: Estimate | None  # In points. None if no new text was kept.
    spent_usd: float


class Tuner:
    def __init__(
        self,
        dispatcher: Dispatcher,
        settings: Mapping[str, Any],
        tasks: Sequence[BenchTask],
        seeds: int,
    ) -> None:
        self._dispatcher, self._seeds = dispatcher, seeds
        self._settings = resumed_settings(settings, {})
        self._bench = Bench(dispatcher, settings)
        self._cases = {case.task.id: case for case in self._bench.valid_cases(tasks)}
        self._splits = split([case.task for case in self._cases.values()])

    def tune(self, most_rounds: int, keep: Callable[[str], None]) -> Tuning:
        first = best = (self._settings.instructions or GUIDANCE).strip()
        before = score = _rate(self._trials("validation", best)).value
        rounds = []
        for number in range(most_rounds):
            failed = {t.task: t for t in self._trials("training", best) if not t.success}
            if not failed or score == 1:
                break
            failures = [(self._cases[task], trial) for task, trial in failed.items()]
            new = rewrite(best, failures, replace(self._settings, seed=number), self._dispatcher)
            if new is None:
                rounds.append(Round("no_text", len(failures)))
                continue
            validation = _rate(self._trials("validation", new)).value
            rounds.append(
                Round("kept" if validation > score else "no_better", len(failures), validation)
            )
            if validation > score:
                best, score = new, validation
                keep(best)
        keep(best)
        old, new_trials = self._trials("test", first), self._trials("test", best)
        return Tuning(
            instructions=best,
            splits={name: [task.id for task in tasks] for name, tasks in self._splits.items()},
            validation_before=before,
            rounds=rounds,
            test_before=_rate(old),
            test_after=_rate(new_trials),
            test_gain=None
            if best == first
            else estimates.paired_gain(_shares(new_trials), _shares(old)),
            spent_usd=round(self._dispatcher.journal.charged_usd, 6),
        )

    def _trials(self, name: str, text: str) -> list[Trial]:
        """The journal answers for those that were run before."""
        arm = Method(name, {"proposer": ["model"], "instructions": text})
        cases = [self._cases[task.id] for task in self._splits[name]]
        trials = self._bench.trials(arm, cases, self._seeds)
        for omission in self._bench.unfinished[:1]:  # Part of a split would decide nothing.
            raise Stop(omission.stop_reason, omission.message)
        return trials


def _shares(trials: Sequence[Trial]) -> dict[str, float]:
    return by_task(trials, lambda trial: trial.success)


def _rate(trials: Sequence[Trial]) -> Estimate:
    return estimates.estimate_rate(list(_shares(trials).values()))
