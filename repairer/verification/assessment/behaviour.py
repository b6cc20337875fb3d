"""Evidence from differential testing: how calls end with and without the patch."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from repairer.python.source import FunctionNode
from repairer.record.evidence import Evidence, EvidenceKind
from repairer.text import count, one_line
from repairer.verification.assessment.changed_code import ChangedFile
from repairer_sandboxes.messages import Behaviour, Call, CallOutcome, Probe, Seed, TestId

_VALUE_CHARS = 60
_MIN_PROBES = 5  # Fewer say nothing about what holds for all nearby inputs.
_MIN_INSTANCES = 3  # Fewer may be alike by chance.
_NARROW_SHARE = 0.15  # Some probes keep what a special case looks at, such as a list's sum.
_BROAD_SHARE = 0.6  # A right fix changes some, as they cross into the case that it corrects.
# What many functions give for a whole class of inputs: to decide or refuse, or from a formula.
_REFUSALS = frozenset(map(repr, (None, NotImplemented, True, False, -1, [], {}, (), set())))
_COMMON_VALUES = frozenset(map(repr, (0, 1, 0.0, "", b"")))


@dataclass(frozen=True)
class Comparison:
    """One input, and how two versions of the code end on it."""

    call: str
    is_readable: bool
    old: CallOutcome
    new: CallOutcome
    parameter: str = ""  # The one that was varied, if this is a probe.

    @property
    def differs(self) -> bool:
        return _observable(self.old) != _observable(self.new)

    @property
    def is_visible(self) -> bool:
        """Whether a person can read the input, and see the difference in the outcomes' words."""
        return self.is_readable and in_words(self.old) != in_words(self.new)

    def describe(self) -> str:
        return f"`{self.call}` {in_words(self.old, past=True)} and now {in_words(self.new)}"


@dataclass(frozen=True)
class SeedComparison:
    """A test's call and its probes, under two versions of the code."""

    call: Call
    own: Comparison
    probes: list[Comparison]

    @property
    def changed(self) -> list[Comparison]:
        return [probe for probe in self.probes if probe.differs]


def in_words(outcome: CallOutcome, past: bool = False) -> str:
    """Return the outcome as words to follow a call, such as "gives `3`"."""
    if outcome.end == "hung":
        return "never returned" if past else "never returns"
    if outcome.end == "raised":
        return f"{'raised' if past else 'raises'} {one_line(outcome.value) or 'an exception'}"
    if not outcome.value:  # A constructor.
        return "succeeded" if past else "succeeds"
    value = (
        outcome.value if len(outcome.value) <= _VALUE_CHARS else f"{outcome.value[:_VALUE_CHARS]}…"
    )
    mutated = "".join(f", changing `{one_line(name)}`" for name in outcome.mutated)
    return f"{'gave' if past else 'gives'} `{value}`{mutated}".replace("\n", " ")


def compare_seeds(old: Behaviour, new: Behaviour) -> list[SeedComparison]:
    """Return the seeds that both runs could repeat faithfully, with their common probes."""
    compared = []
    for key, before in old.seeds.items():
        if not (_is_repeatable(old, key) and _is_repeatable(new, key)):
            continue
        call, after = new.calls[key], new.seeds[key]
        own = Comparison(call.text, call.is_readable, before.outcome, after.outcome)
        probes = [
            Comparison(
                probe.text, probe.is_readable, earlier.outcome, probe.outcome, probe.parameter
            )
            for earlier, probe in _common_probes(before, after)
        ]
        compared.append(SeedComparison(call, own, probes))
    return compared


def simplest(comparisons: Iterable[Comparison]) -> Comparison | None:
    """Return the easiest difference to read, preferably between two results. None if none is."""

    def difficulty(each: Comparison) -> tuple[int, bool, int]:
        failures = sum(outcome.end != "returned" for outcome in (each.old, each.new))
        return failures, "<" in each.describe(), len(each.describe())

    return min((each for each in comparisons if each.is_visible), key=difficulty, default=None)


def changed_results(old: Behaviour, new: Behaviour, tests: set[TestId]) -> dict[str, Comparison]:
    """Return, by key, the calls of these tests whose result the patch changes."""
    found = {}
    for key, call in new.calls.items():
        before = old.calls[key].outcome if key in old.calls else None
        if call.test in tests and before and call.outcome and before != call.outcome:
            found[key] = Comparison(call.text, call.is_readable, before, call.outcome)
    return found


def changed_result_evidence(changed: Iterable[Comparison]) -> Iterator[Evidence]:
    if changed := list(changed):
        text = f"It changes a result that a passing test does not check{_example(changed)}."
        yield EvidenceKind.CHANGED_RESULT.evidence(text)


def stops_raising(old: Behaviour, new: Behaviour) -> bool:
    """Return whether one of the tests' calls raised an exception, and now returns."""
    pairs = ((call.outcome, new.calls.get(key, call).outcome) for key, call in old.calls.items())
    return any(a and b and (a.end, b.end) == ("raised", "returned") for a, b in pairs)


class DifferentialChecks:
    """The checks of the old and the new code on the same inputs. Each finds at most one thing."""

    def __init__(
        self,
        old: Behaviour,
        new: Behaviour,
        is_target: Callable[[TestId], bool],
        files: Sequence[ChangedFile],
        is_specific: bool,
    ) -> None:
        self._is_target = is_target
        self._old = old
        self._new = new
        self._files = files
        self._is_specific = is_specific  # The patch has a constant that could pick out one input.
        self._seeds = compare_seeds(old, new)
        self._fixed = [seed for seed in self._seeds if seed.own.differs]

    @cached_property
    def probes(self) -> list[Comparison]:
        """Each nearby input once."""
        probes = (probe for seed in self._seeds for probe in seed.probes)
        return list(dict.fromkeys(probes))

    def evidence(self) -> list[Evidence]:
        checks = (
            self._constant_result() or self._ignored_parameter(),
            self._only_test_input(),
            self._lost_error(),
            self._remaining_error(),
            self._call_order(),
            self._new_error(),
        )
        # A wrong result for many inputs is no support.
        found = checks if any(checks) else (self._generalises(),)
        return [each for each in (*found, self._broad_change()) if each]

    def _generalises(self) -> Evidence | None:
        changed = list(dict.fromkeys(probe for seed in self._fixed for probe in seed.changed))
        if len(changed) < _MIN_INSTANCES:
            return None
        total = sum(probe.differs for probe in self.probes)
        share = f"{total} of {count(len(self.probes), 'nearby input')}"
        return EvidenceKind.GENERALISES.evidence(
            f"Besides the tests' own inputs, it changes {share}{_example(changed)}."
        )

    def _only_test_input(self) -> Evidence | None:
        """Find a special case. Without a new literal, a narrow change is a corrected boundary."""
        for seed in self._fixed if self._is_specific else ():
            alike = [probe for probe in seed.probes if probe.new.end == seed.own.new.end]
            changed = sum(probe.differs for probe in alike)
            if len(alike) >= _MIN_PROBES and changed <= _NARROW_SHARE * len(alike):
                return EvidenceKind.ONLY_TEST_INPUT.evidence(
                    f"It changes {_name(seed)} for the test's own input, but for "
                    f"{f'only {changed}' if changed else 'none'} of {len(alike)} inputs near it.",
                    seed.call.path,
                )
        return None

    def _constant_result(self) -> Evidence | None:
        """Find one result for all nearby inputs, or an unusual one for all the affected ones."""
        for seed in self._fixed:
            result = seed.own.new
            if result.end != "returned" or result.state:
                continue
            is_everywhere = self._is_flat(seed)
            is_unusual = result.value not in _REFUSALS | _COMMON_VALUES or (
                result.value in _COMMON_VALUES
                and any(file.new_returns(result.value) for file in self._files)
            )
            if is_everywhere or (is_unusual and _is_constant(seed.changed, result, _MIN_INSTANCES)):
                inputs = "every nearby input" + ("" if is_everywhere else " that it affects")
                return EvidenceKind.CONSTANT_RESULT.evidence(
                    f"{_name(seed)} now has one result for {inputs}{_example(seed.changed)}.",
                    seed.call.path,
                )
        return None

    def _is_flat(self, seed: SeedComparison) -> bool:
        """Return whether a changed function has one result wherever it was tried.

        Nearby inputs may all be of one kind, so the old results must vary, or else the patch must
        add no condition. That finds `return True` where every nearby input gave False.
        """
        call, result = seed.call, seed.own.new
        calls = (each for each in self._new.calls.values() if each.function == call.function)
        probes = [p for s in self._seeds if s.call.function == call.function for p in s.probes]
        is_same = all(each.outcome in (None, result) for each in calls)
        if len(seed.probes) < _MIN_PROBES or not is_same or any(p.new != result for p in probes):
            return False
        if _is_constant(probes, result, _MIN_PROBES):
            return True
        is_plain = call.is_changed and call.is_plain and result.value not in ("None", "")
        return is_plain and any(
            isinstance(file.parent_by_node[each], FunctionNode)
            for file in self._files
            for each in file.new_returns(result.value)
        )

    def _broad_change(self) -> Evidence | None:
        """Find a passing test that agrees by coincidence with the old code, or with the new."""
        for seed in self._seeds:
            if self._is_target(seed.call.test) or _has_other_value(seed.own):
                continue
            changed = list(filter(_has_other_value, seed.probes))
            if len(changed) >= _MIN_PROBES and len(changed) > _BROAD_SHARE * len(seed.probes):
                return EvidenceKind.BROAD_CHANGE.evidence(
                    f"It changes {_name(seed)} for {len(changed)} of {len(seed.probes)} inputs "
                    f"near a passing test's{_example(changed)}.",
                    seed.call.path,
                )
        return None

    def _ignored_parameter(self) -> Evidence | None:
        dropped = {name for file in self._files for name in file.less_used_names}
        for seeds in self._by_function():
            varied = dict.fromkeys(p.parameter for seed in seeds for p in seed.probes)
            # Where the patch kept every use, the dependence that went away was the bug.
            parameters = [each for each in varied if each.rpartition(".")[2] in dropped]
            for parameter in parameters if seeds[0].call.is_changed else ():
                probes = [(s.own, p) for s in seeds for p in s.probes if p.parameter == parameter]
                mattered = [p for own, p in probes if p.old.end == "returned" and p.old != own.old]
                matters = any(probe.new != own.new for own, probe in probes)
                if len(mattered) >= _MIN_INSTANCES and not matters:
                    return EvidenceKind.IGNORED_PARAMETER.evidence(
                        f"`{one_line(parameter)}` no longer affects the result of "
                        f"{_name(seeds[0])}{_example(mattered)}.",
                        seeds[0].call.path,
                    )
        return None

    def _lost_error(self) -> Evidence | None:
        """Find a function that rejected several nearby inputs on purpose, and now rejects none."""
        for seeds in self._by_function():
            probes = list(dict.fromkeys(probe for seed in seeds for probe in seed.probes))
            # Near a target's input the error is the bug, unless it met even the remotest probe.
            judged = (
                seed.probes
                for seed in seeds
                if not seed.own.old.is_deliberate or all(p.old.is_deliberate for p in seed.probes)
            )
            rejected = dict.fromkeys(p for each in judged for p in each if p.old.is_deliberate)
            lost = [probe for probe in rejected if probe.new.end == "returned"]
            if len(lost) >= _MIN_INSTANCES and not any(p.new.is_deliberate for p in probes):
                return EvidenceKind.LOST_ERROR.evidence(
                    f"{_name(seeds[0])} no longer raises {one_line(lost[0].old.value)} for any "
                    f"nearby input{_example(lost)}.",
                    seeds[0].call.path,
                )
        return None

    def _remaining_error(self) -> Evidence | None:
        """Find nearby inputs that still crash as the test's own did."""
        for seed in self._fixed:
            crash = seed.own.old
            if crash.end != "raised" or crash.is_deliberate:
                continue
            remaining = [p for p in seed.probes if p.new == crash and p.is_readable]
            if remaining:
                call = min((probe.call for probe in remaining), key=len)
                return EvidenceKind.REMAINING_ERROR.evidence(
                    f"`{call}` still {in_words(crash)}, as the test's own input did.",
                    seed.call.path,
                )
        return None

    def _new_error(self) -> Evidence | None:
        """Find a crash or a hang on an input that had a result."""
        wanted = {seed.own.new.value for seed in self._fixed if seed.own.new.end == "raised"}
        crashes = [
            probe
            for probe in self.probes
            if probe.old.end == "returned" and probe.new.end != "returned"
            if not probe.new.is_deliberate and probe.new.value not in wanted
        ]
        crash = simplest(crashes)
        return EvidenceKind.NEW_ERROR.evidence(f"{crash.describe()}.") if crash else None

    def _call_order(self) -> Evidence | None:
        """Find a function whose result depended only on its arguments, and no longer does."""
        for key, seed in self._new.seeds.items():
            call = self._new.calls.get(key)
            was_pure = (
                _is_repeatable(self._old, key) and self._old.seeds[key].outcome.end == "returned"
            )
            if (
                call
                and call.is_plain
                and not call.reaches_outside  # A file may rightly have changed since.
                and was_pure
                and seed.repeated
                and not _is_repeatable(self._new, key)
            ):
                name = call.text if call.is_readable else call.function
                return EvidenceKind.CALL_ORDER.evidence(
                    f"`{one_line(name, 120)}` now gives another result when it is called again.",
                    call.path,
                )
        return None

    def _by_function(self) -> Iterable[list[SeedComparison]]:
        seeds_by_function = defaultdict(list)
        for seed in self._seeds:
            seeds_by_function[seed.call.path, seed.call.function].append(seed)
        return seeds_by_function.values()


def _observable(outcome: CallOutcome) -> tuple[object, ...]:
    return outcome.end, outcome.value, outcome.mutated, outcome.state


def _has_other_value(comparison: Comparison) -> bool:
    """Return whether both versions give a result, and the two are unequal, as 3 and 3.0 are not."""
    old, new = comparison.old, comparison.new
    if not old.end == new.end == "returned" or old.value == new.value:
        return False
    try:
        return float(old.value) != float(new.value)
    except ValueError:
        return True


def _is_repeatable(behaviour: Behaviour, key: str) -> bool:
    """Return whether the call ended as it did in the test, both before and after its probes."""
    seed, call = behaviour.seeds.get(key), behaviour.calls.get(key)
    if seed is None or call is None or seed.outcome != seed.repeated:
        return False
    if call.outcome is None:
        return True
    is_same_value = call.outcome.end == "raised" or call.outcome.value == seed.outcome.value
    return call.outcome.end == seed.outcome.end and is_same_value


def _common_probes(old: Seed, new: Seed) -> Iterator[tuple[Probe, Probe]]:
    for key, probe in new.probes.items():
        if key in old.probes and old.probes[key].text == probe.text:
            yield old.probes[key], probe


def _is_constant(probes: Sequence[Comparison], result: CallOutcome, at_least: int) -> bool:
    """Return whether enough probes all give this result now, though their results used to vary."""
    old_results = {probe.old.value for probe in probes if probe.old.end == "returned"}
    return len(probes) >= at_least and len(old_results) > 1 and all(p.new == result for p in probes)


def _name(seed: SeedComparison) -> str:
    return f"`{one_line(seed.call.function)}`"


def _example(comparisons: Iterable[Comparison]) -> str:
    """Return a colon and the simplest of the differences, or nothing if a person can read none."""
    example = simplest(comparisons)
    return f": {example.describe()}" if example else ""
