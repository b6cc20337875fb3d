"""The closing message of a search that found no patch, which names the real obstacle."""

from repairer.llm import KEY_VARIABLE
from repairer.locate.obstacles import Obstacle, ObstacleKind, find_obstacle
from repairer.propose.custom import CustomProposer
from repairer.propose.protocol import Findings
from repairer.record.state import RunState
from repairer.search.stopping import DeadEnd
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason
from repairer.text import some_of
from repairer.verification.verifier import SandboxVerifier

# The search ran and found nothing. These stops advise more time or a model, which may not help.
_EXHAUSTED = (
    StopReason.TIME_BUDGET,
    StopReason.CANDIDATE_BUDGET,
    StopReason.DEPTH_LIMIT,
    StopReason.FRONTIER_EMPTY,
    StopReason.NO_IMPROVEMENT,
    StopReason.REPEATED_STATES,
)


def describe_dead_end(state: RunState, dead_end: DeadEnd) -> Stop:
    """Return the stop for a proposer or a search with nothing more to try, with a remedy."""
    reason = dead_end.reason
    has_custom = bool(state.expansions_by(CustomProposer.name))
    if dead_end.proposer == CustomProposer.name or (dead_end.proposer is None and has_custom):
        if reason is StopReason.MODEL_UNAVAILABLE:  # A function that yields nothing has not failed.
            reason = StopReason.FRONTIER_EMPTY
        return Stop(reason, "Your proposer has no further candidate that helps; see the critique.")
    match reason:
        case StopReason.NO_IMPROVEMENT:
            message = (
                f"{dead_end.attempts} attempts in a row brought no improvement; "
                "describe the bug with --issue, or try a stronger --model."
            )
        case StopReason.REPEATED_STATES:
            message = (
                "The model proposes only code that was tried before; tell it more with --issue."
            )
        case StopReason.PARSER_FAILURES:
            message = f"The model gave no patch ({dead_end.failure}); try another --model."
        case StopReason.MODEL_UNAVAILABLE:
            message = f"The model's calls fail ({dead_end.failure}); try again later."
        case _:
            remedy = f"set {KEY_VARIABLE} to let a model try"
            if state.calls:
                remedy = "describe the bug with --issue"
            message = f"Every candidate was tried and none passed; {remedy}."
    return Stop(reason, message)


def is_exhausted(stop: Stop) -> bool:
    """Return whether the search ended for lack of budget or of candidates."""
    return stop.reason in _EXHAUSTED


def with_obstacle(
    stop: Stop, findings: Findings, verifier: SandboxVerifier, settings: Settings
) -> Stop:
    """Return the stop with the specific obstacle, if one is found, in place of general advice."""
    obstacle = find_obstacle(findings.evidence, findings.suspects, verifier.guard)
    cause = _unset_variable(verifier) or _protected_change(verifier) or _describe(obstacle)
    message = f"No patch passed. {cause}" if cause else stop.message
    if settings.test_cmd and not settings.junit_xml:
        message += (
            " The test command gives only an exit status, so one unrelated failure rejects every "
            "patch; pass --junit-xml."
        )
    return Stop(stop.reason, message)


def _unset_variable(verifier: SandboxVerifier) -> str | None:
    name_by_test = verifier.baseline.unset_variable_by_target
    if not name_by_test:
        return None
    test, name = next(iter(name_by_test.items()))
    return f"{test} reads the variable {name}, which is not set; export it, and pass --env {name}."


def _protected_change(verifier: SandboxVerifier) -> str | None:
    """Describe a breaking change that touched only files which a patch may not change."""
    change = next((change for change in verifier.changes if change.broke_tests), None)
    if change is None or any(map(verifier.guard.editable, change.after)):
        return None
    edited = [path for path, data in change.before.items() if data is not None]
    others = [path for path in edited if not verifier.guard.is_test_code(path)]
    reason = next(filter(None, map(verifier.guard.why_protected, others)), None)
    if reason is None:
        return None  # A new or stricter test may show a fault in code that the change left alone.
    return f"The tests began to fail with {change.label}, which changed {some_of(edited)}. {reason}"


def _describe(obstacle: Obstacle | None) -> str | None:
    if obstacle is None:
        return None
    match obstacle.kind:
        case ObstacleKind.PROTECTED_FILE:
            return f"The fault is likeliest in a file that is protected. {obstacle.reason}"
        case ObstacleKind.RAISED_IN_TESTS:
            return (
                f"The failures are raised in test code ({obstacle.path}), not by the code under "
                "test; correct the test, which a patch may not change."
            )
        case ObstacleKind.UNPARSED_FILE:
            return (
                f"The fault is likeliest in {obstacle.path}, which cannot be parsed; run repairer "
                f"on the project's version of Python, or set {KEY_VARIABLE} to let a model try."
            )
        case ObstacleKind.NO_SUSPECTS:
            return (
                "The failing tests run no Python code that a patch may change, so there is no "
                "suspect. Check that they import this copy of the project; for a fault in other "
                "code, describe it to a model with --issue."
            )
