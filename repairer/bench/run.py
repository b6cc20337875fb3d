"""Runs repair methods on a suite's tasks, and reads each trial's outcome."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from repairer.audit.audit import Reference, classify, searched
from repairer.batch.environments import cache_dir
from repairer.batch.scheduler import Dispatcher
from repairer.batch.transfer import BatchTask, Matching, Outcome
from repairer.bench.suite import BenchTask, Case, prepare
from repairer.record.events import ROOT, Result
from repairer.record.log import load_state
from repairer.record.state import ModelCall
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line

BASELINE = "one-pass"

_TREE_STRATEGIES = ("best-first", "beam", "breadth-first", "depth-first", "thompson")
_GROUPS = {
    "model": (
        BASELINE,
        "one-pass-verified",
        "refine-blind",
        "refine",
        "self-refine",
        "vote",
        "best-first",
        "best-first:3",
        "beam:2",
        "beam:4",
        "breadth-first:2",
        "depth-first:2",
        "thompson",
    ),
    "keyless": tuple(f"keyless/{strategy}" for strategy in _TREE_STRATEGIES),
}
_STRATEGY_BY_METHOD = {
    "one-pass-verified": "one-pass",
    "refine-blind": "refine",
    **{name: name for name in ("one-pass", "refine", "self-refine", "vote", *_TREE_STRATEGIES)},
}
_NAME = re.compile(r"(?P<keyless>keyless/)?(?P<kind>[a-z-]+)(?::(?P<width>[0-9]{1,2}))?")
_MAX_WIDTH = 32

# Verification tasks leave these out, so that changing the model or a budget does not repeat them.
_SEARCH_ONLY_SETTINGS = (
    "model",
    "effort",
    "instructions",
    "issue",
    "critics",
    "price",
    "votes",
    "min_delta",
    "max_cost",
    "max_tokens",
    "max_seconds",
    "max_candidates",
    "max_depth",
    "strategy",
)


@dataclass(frozen=True)
class Method:
    """A way to repair that a benchmark compares. `--arms` and the report call it an arm."""

    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    blind: bool = False  # Hide test results from the model when it revises a patch.

    @property
    def uses_model(self) -> bool:
        return "model" in self.settings["proposer"]

    @property
    def verified(self) -> bool:
        """Whether patches are tested. Plain one-pass returns its first draft regardless."""
        return self.name != BASELINE

    @property
    def run_name(self) -> str:
        """The name of the run that it is read from. Both one-pass methods share one."""
        return BASELINE if self.name == "one-pass-verified" else self.name


def parse_methods(text: str) -> list[Method]:
    """Parse the value of `--arms`: names of methods or of groups, separated by commas."""
    names: list[str] = []
    for word in text.split(","):
        name = word.strip().lower()
        names += _GROUPS.get(name, [name])
    return [_parse_method(name) for name in dict.fromkeys(names)]


def _parse_method(name: str) -> Method:
    parts = _NAME.fullmatch(name)
    if not parts or parts["kind"] not in (
        _TREE_STRATEGIES if parts["keyless"] else _STRATEGY_BY_METHOD
    ):
        raise bad_input(
            f"There is no method {name!r}; for --arms, name model, keyless, or any of "
            f"{', '.join(_STRATEGY_BY_METHOD)}, where a tree search may have keyless/ before it."
        )
    kind, keyless = parts["kind"], bool(parts["keyless"])
    settings: dict[str, Any] = {
        "strategy": _STRATEGY_BY_METHOD[kind],
        "proposer": ["templates" if keyless else "model"],
    }
    if parts["width"]:
        widths = []  # The settings that the width stands for.
        if kind == "beam":
            widths.append("beam_width")
        if kind == "vote":
            widths.append("votes")
        if kind in _TREE_STRATEGIES and not keyless:
            widths.append("branching")
        if not widths or not 1 <= int(parts["width"]) <= _MAX_WIDTH:
            remedy = f"give one from 1 to {_MAX_WIDTH}" if widths else "leave the width out"
            raise bad_input(f"The method {name} cannot have that width; {remedy}.")
        settings |= dict.fromkeys(widths, int(parts["width"]))
    return Method(name, settings, blind=kind == "refine-blind")


class Trial(Struct, frozen=True, kw_only=True):
    """What one method did on one task with one seed."""

    arm: str  # The method's name.
    task: str
    seed: int
    run_id: str
    stop_reason: StopReason
    delivered: bool  # The method returned a patch.
    accepted: bool
    equal: bool  # The patch is the same code as the reference fix.
    held_back: bool | None = None  # Whether the held-out tests pass; None if there are none.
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


def read_trial(method: Method, case: Case, seed: int, outcome: Outcome) -> Trial:
    """Read a trial's measurements from its run's record."""
    result = outcome.result
    assert result.record and result.run_id
    state = load_state(Path(result.record))
    first = state.expansions[0].children if method.uses_model and state.expansions else []
    patch = state.nodes[state.accepted.node].patch if state.accepted else None
    seconds = result.seconds
    if not method.verified and first:
        patch, seconds = first[0].patch, first[0].proposed.at
    width = state.expansions[0].started.width if method.uses_model and state.expansions else 0
    passed = [state.original_of(node).passing for node in first]
    drafting = sum(_tokens(call) for call in state.calls.values() if _is_drafting(call))
    findings = classify(state, Reference.of(case.reference, case.files))
    return Trial(
        arm=method.name,
        task=case.task.id,
        seed=seed,
        run_id=result.run_id,
        stop_reason=result.stop_reason,
        delivered=bool(patch),
        accepted=state.accepted is not None,
        equal=patch is not None and case.equals_reference(patch),
        drafts=tuple(passed + [False] * (width - len(passed))),  # A reply may hold no patch.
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


class Omission(Struct, frozen=True):
    """A task that is invalid, or a run that did not finish."""

    id: str
    stop_reason: StopReason
    message: str


class Bench:
    """Validates a suite's tasks and runs methods on them, through a batch dispatcher.

    The ids of the batch tasks are stored in journals, so their wording must not change.
    """

    def __init__(self, dispatcher: Dispatcher, settings: Mapping[str, Any]) -> None:
        self.invalid: list[Omission] = []
        self.unfinished: list[Omission] = []
        self._dispatcher = dispatcher
        self._settings = settings

    def valid_cases(self, tasks: Sequence[BenchTask]) -> list[Case]:
        """Return the tasks whose tests fail before the reference fix and pass after it."""
        cases = self._with_targets(self._prepared(tasks))
        checks = []
        for case in cases:
            name = f"reference {case.task.id}"
            variants = [False, True] if case.task.held_back else [False]
            for full in variants:
                checks.append(
                    (case, full, self._verification_task(case, case.reference_file, name, full))
                )
        outcomes = self._dispatcher.run("Checking the tasks", [task for *_, task in checks])
        for case, full, task in checks:
            stop = _why_invalid(outcomes[task.id].result, must_fail_before=not full)
            if stop and case in cases:
                cases.remove(case)
                self._leave_out(case.task, stop)
        if not cases:
            first = self.invalid[0]
            raise Stop(first.stop_reason, f"No task is valid. {first.id}: {first.message}")
        return cases

    def trials(self, method: Method, cases: Sequence[Case], seeds: int) -> list[Trial]:
        """Run one method on every case and seed, then run the held-out tests on its patches.

        Methods run one at a time, so that later ones find this one's replies in the cache.
        """
        plan = [
            (c, seed, self._search_task(method, c, seed)) for seed in range(seeds) for c in cases
        ]
        outcomes = self._dispatcher.run(method.name, [task for _, _, task in plan])
        checks = {
            task.id: self._verification_task(case, Path(patch), f"held back {task.id}", full=True)
            for case, _, task in plan
            if case.task.held_back and (patch := outcomes[task.id].result.patch_file)
        }
        checked = self._dispatcher.run(f"{method.name}, held-out tests", list(checks.values()))
        trials = []
        for case, seed, task in plan:
            outcome = outcomes[task.id]
            held_out = checked[checks[task.id].id] if task.id in checks else None
            if not outcome.finished:
                self._add_unfinished(task, outcome)
            elif held_out and not held_out.finished:
                self._add_unfinished(task, held_out)
            else:
                trial = read_trial(method, case, seed, outcome)
                passed = held_out is not None and held_out.result.patch_file is not None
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

    def _with_targets(self, cases: Sequence[Case]) -> list[Case]:
        """Give a task from history the tests that its commit fixed, if others fail besides.

        An old commit's suite often has failures that come from today's dependencies.
        """
        checks = {
            case.task.id: self._verification_task(
                case, case.reference_file, f"reference {case.task.id}", full=False
            )
            for case in cases
            if case.task.fix_commit and not case.task.targets
        }
        if not checks:
            return list(cases)
        outcomes = self._dispatcher.run("Finding the tests of each fix", list(checks.values()))
        narrowed = []
        for case in cases:
            check = checks.get(case.task.id)
            fixed = _fixed_among_failures(outcomes[check.id].result) if check else ()
            task = replace(case.task, targets=fixed) if fixed else case.task
            narrowed.append(Case(task, case.directory))
        return narrowed

    def _leave_out(self, task: BenchTask, stop: Stop) -> None:
        self.invalid.append(Omission(task.id, stop.reason, stop.message))
        self._dispatcher.listener.note(f"{task.id} is left out. {stop.message}")

    def _add_unfinished(self, task: BatchTask, outcome: Outcome) -> None:
        omission = Omission(task.id, outcome.result.stop_reason, outcome.result.message)
        if omission not in self.unfinished:
            self.unfinished.append(omission)

    def _search_task(self, method: Method, case: Case, seed: int) -> BatchTask:
        own = {"seed": seed, "test_args": case.task.test_args, "memory": False}
        own |= _target_setting(case.task)
        cache = cache_dir() / "replies" / case.directory.name
        return BatchTask(
            f"{method.run_name} {case.task.id} seed {seed}",
            str(case.tree),
            settings={**self._settings, **method.settings, **own},
            requires=case.task.requires,
            matching=Matching(str(cache), method.blind) if method.uses_model else None,
            shares_baseline=True,
        )

    def _verification_task(self, case: Case, patch: Path, name: str, full: bool) -> BatchTask:
        """Return a task that verifies the patch. `full` includes the held-out tests."""
        task = case.task
        settings = {k: v for k, v in self._settings.items() if k not in _SEARCH_ONLY_SETTINGS}
        # Name the held-out tests, in case `test_args` or the project's settings exclude them.
        test_args = task.test_args + task.held_back if full else task.test_args
        return BatchTask(
            f"{name} in full" if full else name,
            str(case.full_tree if full else case.tree),
            settings={
                **settings,
                "test_args": test_args,
                **({} if full else _target_setting(task)),
            },
            patch=patch.read_bytes(),
            requires=task.requires,
            shares_baseline=True,
        )


def _target_setting(task: BenchTask) -> dict[str, Any]:
    return {"target": task.targets} if task.targets else {}


def _fixed_among_failures(result: Result) -> tuple[str, ...]:
    """Return the tests that a rejected patch fixed, if it broke none."""
    if result.stop_reason is StopReason.ACCEPTED or not result.record:
        return ()
    nodes = load_state(Path(result.record)).nodes.values()
    validation = next((node.validation for node in nodes if node.parent), None)
    return validation.fixed if validation and not validation.broken else ()


def _why_invalid(result: Result, must_fail_before: bool) -> Stop | None:
    """Return why a task is invalid, given the verification of its reference fix."""
    if result.stop_reason is StopReason.REJECTED:
        return bad_input(f"Its reference fix is rejected ({one_line(result.critique or '', 200)}).")
    if result.stop_reason is not StopReason.ACCEPTED:
        return Stop(result.stop_reason, result.message)
    assert result.record
    if must_fail_before and not load_state(Path(result.record)).targets:
        return bad_input("No test fails before its reference fix; add one that shows the bug.")
    return None
