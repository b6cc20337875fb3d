"""The reasons why a run ends, and their exit statuses."""

from enum import StrEnum


class StopReason(StrEnum):
    """Why a run ended. Results and records store the values."""

    ACCEPTED = "accepted"
    ALREADY_PASSING = "already_passing"
    DRY_RUN = "dry_run"
    REJECTED = "rejected"
    FLAKY_ONLY = "flaky_only"
    CANDIDATE_BUDGET = "candidate_budget"
    COST_BUDGET = "cost_budget"
    TIME_BUDGET = "time_budget"
    DEPTH_LIMIT = "depth_limit"
    NO_IMPROVEMENT = "no_improvement"
    REPEATED_STATES = "repeated_states"
    FRONTIER_EMPTY = "frontier_empty"
    IMPLAUSIBLE_ONLY = "implausible_only"
    PARSER_FAILURES = "parser_failures"
    CRITIC_STOP = "critic_stop"
    TEST_OUTDATED = "test_outdated"
    NO_TESTS = "no_tests"
    BAD_INPUT = "bad_input"
    SANDBOX_UNAVAILABLE = "sandbox_unavailable"
    ENVIRONMENT_BROKEN = "environment_broken"
    MODEL_UNAVAILABLE = "model_unavailable"
    PUBLISH_FAILED = "publish_failed"
    INTERNAL_ERROR = "internal_error"
    INTERRUPTED = "interrupted"

    @property
    def exit_status(self) -> int:
        """The command's exit status. 1 means that there is no verified patch."""
        return _STATUS_BY_REASON.get(self, 1)


_STATUS_BY_REASON = {
    StopReason.ACCEPTED: 0,
    StopReason.ALREADY_PASSING: 0,
    StopReason.DRY_RUN: 0,
    StopReason.NO_TESTS: 2,
    StopReason.BAD_INPUT: 2,
    StopReason.SANDBOX_UNAVAILABLE: 3,
    StopReason.ENVIRONMENT_BROKEN: 3,
    StopReason.MODEL_UNAVAILABLE: 3,
    StopReason.PUBLISH_FAILED: 3,
    StopReason.INTERNAL_ERROR: 3,
    StopReason.INTERRUPTED: 130,
}


class Stop(Exception):
    """An expected end. The message is one sentence that names the cause and the remedy."""

    def __init__(self, reason: StopReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message


def accepted(run_id: str) -> Stop:
    """Return the stop for a run whose patch is verified."""
    message = f"The patch is verified; apply it with `repairer apply {run_id}`."
    return Stop(StopReason.ACCEPTED, message)


def bad_input(message: str) -> Stop:
    """Return the stop for a mistake in the user's options or files."""
    return Stop(StopReason.BAD_INPUT, message)
