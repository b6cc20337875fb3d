"""Runs repair methods on a suite's tasks, and reads each trial's outcome."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from repairer.audit.findings import Reference, classify, searched
from repairer.batch.environments import cache_dir
from repairer.batch.messages import BatchTask, Matching, Outcome
from repairer.batch.scheduler import Dispatcher
from repairer.bench.suite import BenchTask, Case, prepare
from repairer.record.events import ROOT, Result
from repairer.record.log import load_state
from repairer.record.state import ModelCall
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line

BASELINE = "one-pass"

_TREES = ("best-first", "beam", "breadth-first", "depth-first", "thompson")
_GROUPS = {
    "model": (
        *(BASELINE, "one-pass-verified", "refine-blind", "refine", "self-refine", "vote"),
        *("best-first", "best-first:3", "beam:2", "beam:4"),
        *("breadth-first:2", "depth-first:2", "thompson"),
    ),
    "keyless": tuple(f"keyless/{strategy}" for strategy in _TREES),
}
_STRATEGY_BY_ARM = {
    "one-pass-verified": "one-pass",
    "refine-blind": "refine",
    **{name: name for name in ("one-pass", "refine", "self-refine", "vote", *_TREES)},
}
_NAME = re.compile(r"(?P<keyless>keyless/)?(?P<kind>[a-z-]+)(?::(?P<width>[0-9]{1,2}))?")
_MOST_WIDTH = 32

# A check is made without these, so that a change of model or budget repeats none.
_NOT_FOR_CHECKS = (
    *("model", "effort", "instructions", "issue", "critics", "price", "votes", "min_delta"),
    *("max_cost", "max_tokens", "max_seconds", "max_candidates", "max_depth", "strategy"),
)


# The ways to repair that a benchmark compares, by name.


@dataclass(frozen=True)
class Method:
    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    blind: bool = False

    @property
    def uses_model(self) -> bool:
        return "model" in self.settings["proposer"]

    @property
    def verified(self) -> bool:
        """Without the verifier, the first draft is handed over whatever it does."""
        return self.name != BASELINE

    @property
    def run_name(self) -> str:
        """Both kinds of one pass are read from the same run."""
        return BASELINE if self.name == "one-pass-verified" else self.name


def parse_methods(text: str) -> list[Method]:
    words = [word.strip().lower() for word in text.split(",")]
    return [_arm(name) for name in dict.fromkeys(n for w in words for n in _GROUPS.get(w, [w]))]


def _arm(name: str) -> Method:
    parts = _NAME.fullmatch(name)
    if not parts or parts["kind"] not in (_TREES if parts["keyless"] else _STRATEGY_BY_ARM):
        raise bad_input(
            f"There is no arm {name!r}; name model, keyless, or any of "
            f"{', '.join(_STRATEGY_BY_ARM)}, where a tree search may have keyless/ before it."
        )
    kind, keyless = parts["kind"], bool(parts["keyless"])
    settings: dict[str, Any] = {
        "strategy": _STRATEGY_BY_ARM[kind],
        "proposer": ["templates" if keyless else "model"],
    }
    if parts["width"]:
        widths = ["beam_width"] * (kind == "beam") + ["votes"] * (kind == "vote")
        widths += ["branching"] * (kind in _TREES and not keyless)
        if not widths or not 1 <= int(parts["width"]) <= _MOST_WIDTH:
            remedy = f"give one from 1 to {_MOST_WIDTH}" if widths else "leave the width out"
            raise bad_input(f"The arm {name} cannot have that width; {remedy}.")
        settings |= dict.fromkeys(widths, int(parts["width"]))
    return Method(name, settings, blind=kind == "refine-blind")


# What one arm did on one task with one seed, read from its record.


class Trial(Struct, frozen=True, kw_only=True):
    arm: str
    task: str
    seed: int
    run_id: str
    stop_reason: StopReason
    delivered: bool  # The arm handed over a patch.
    accepted: bool
    equal: bool
    held_back: bool | None = None  # None if the task has no such tests.
    drafts: tuple[bool, ...]  # Whether each independent first draft passed.
    candidates: int
    revisions: int
    expanded: int
    pruned: int
    drafting_tokens: int
    revising_tokens: int
    tool_calls: int
    cost_usd: float | None  # Cached replies count at their price.
    seconds: float  # Cached replies count at the time that they first took.
    findings: tuple[str, ...]

    @property
    def success(self) -> bool:
        return self.accepted and self.held_back is not False


def read_trial(arm: Method, case: Case, seed: int, outcome: Outcome) -> Trial:
    result = outcome.result
    assert result.record and result.run_id
    state = load_state(Path(result.record))
    first = state.expansions[0].children if arm.uses_model and state.expansions else []
    patch = state.nodes[state.accepted.node].patch if state.accepted else None
    seconds = result.seconds
    if not arm.verified and first:
        patch, seconds = first[0].patch, first[0].proposed.at
    width = state.expansions[0].started.width if arm.uses_model and state.expansions else 0
    passed = [state.first_of(node).passing for node in first]
    drafting = sum(_tokens(call) for call in state.calls.values() if _is_drafting(call))
    findings = classify(state, Reference.of(case.reference, case.files))
    return Trial(
        arm=arm.name,
        task=case.task.id,
        seed=seed,
        run_id=result.run_id,
        stop_reason=result.stop_reason,
        delivered=bool(patch),
        accepted=state.accepted is not None,
        equal=patch is not None and case.equals_reference(patch),
        drafts=(*passed, *[False] * (width - len(passed))),  # A reply may hold no patch.
        candidates=result.candidates,
        revisions=sum(each.started.node != ROOT for each in state.expansions.values()),
        expanded=sum(bool(node.expansions) for node in state.nodes.values()),
        pruned=sum(bool(node.pruned_by) for node in searched(state)),
        drafting_tokens=drafting,
        revising_tokens=result.tokens - drafting,
        tool_calls=sum(len(call.tools) for call in state.calls.values()),
        cost_usd=result.cost_usd,
        seconds=round(seconds + outcome.replayed_seconds, 3),
        findings=tuple(dict.fromkeys(each.kind.value for each in findings)),
    )


def _is_drafting(call: ModelCall) -> bool:
    return call.asked.node == ROOT and call.asked.purpose in ("draft", "diagnose")


def _tokens(call: ModelCall) -> int:
    return call.replied.usage.total if call.replied else 0


# Checking a suite's tasks and running arms on them, all as orders for the batch machinery.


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
