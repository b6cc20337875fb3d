"""The search's own reasons to stop, each with what to do next."""

from repairer.record.events import ROOT, Budget
from repairer.record.state import RunState
from repairer.search.judging import DEPTH_LIMIT
from repairer.stops import Stop, StopReason
from repairer.text import count


def out_of_time(budget: Budget) -> Stop:
    message = f"No patch passed within {budget.seconds:g} s; {_resume('--max-seconds')}."
    return Stop(StopReason.TIME_BUDGET, message)


def out_of_candidates(budget: Budget) -> Stop:
    tried = count(budget.candidates, "candidate")
    message = f"No patch passed in {tried}; {_resume('--max-candidates')}."
    return Stop(StopReason.CANDIDATE_BUDGET, message)


def nothing_left(state: RunState) -> Stop:
    """The most specific account of why no proposer has anything more."""
    retired = next(iter(state.disabled.values()), None)
    if retired and retired.reason is not StopReason.NO_IMPROVEMENT:
        return Stop(retired.reason, retired.message)
    cut = [node for node in state.nodes.values() if node.pruned_by == DEPTH_LIMIT]
    if any(node.improved for node in cut) or (cut and not retired):
        return Stop(
            StopReason.DEPTH_LIMIT, "The best patches need more revisions; raise --max-depth."
        )
    if retired:
        return Stop(retired.reason, retired.message)
    if state.nodes[ROOT].pruned_by:
        message = "The root was pruned, so nothing is left to try; start a new run."
        return Stop(StopReason.FRONTIER_EMPTY, message)
    advice = (
        "describe the bug with --issue"
        if state.calls
        else "set ANTHROPIC_API_KEY to let a model try"
    )
    return Stop(StopReason.FRONTIER_EMPTY, f"Every candidate was tried and none passed; {advice}.")


def _resume(flag: str) -> str:
    return f"go on with `repairer resume` and a higher {flag}"
