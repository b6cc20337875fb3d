"""Independent drafts with no revision: one for `one-pass`, and several for `vote`.

The count is not made here: under every strategy, the passing code that the model wrote most often
is preferred (see `Opinions.shortlist`).
"""

from collections.abc import Sequence
from dataclasses import dataclass

from repairer.propose.protocol import Proposer, Style
from repairer.record.events import ROOT
from repairer.record.nodes import Node
from repairer.record.state import RunState
from repairer.search.policies.protocol import Move, NodeChoice, Strategy
from repairer.search.stalls import nothing_new
from repairer.stops import Stop, StopReason
from repairer.text import count


@dataclass(frozen=True)
class Drafts(Strategy):
    number: int

    needs_model = True
    style = Style.INDEPENDENT

    def choose(self, frontier: Sequence[Node], proposer: Proposer, state: RunState) -> Move:
        root, wanted = state.nodes[ROOT], count(self.number, "draft")
        if root not in frontier:
            return None
        made = state.expansions_by(proposer.name)
        if not made:
            return NodeChoice(root, wanted, self.number)
        gained = not all(expansion.unimproved for expansion in made)
        reason = StopReason.FRONTIER_EMPTY if gained else StopReason.NO_IMPROVEMENT
        message = f"No patch passed in {wanted}; use --strategy best-first, which revises them."
        return nothing_new(made) or Stop(reason, message)
