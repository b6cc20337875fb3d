"""Reviews of plausible patches: asking for them, and what they mean for the choice of a patch."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import fmean

from repairer.propose.protocol import ProposalRequest, Review, Reviewer, ReviewKind
from repairer.record.events import Noted
from repairer.record.evidence import EvidenceKind
from repairer.record.state import Node, RunState
from repairer.search.jobs import JobKind, JobQueue
from repairer.search.stopping import SearchBudget
from repairer.search.tree import Tree
from repairer.stops import Stop, StopReason
from repairer.text import one_line
from repairer_sandboxes.cancel import Cancel, Cancelled

_SPECIALISED_CRITICS = (ReviewKind.ROOT_CAUSE, ReviewKind.OVERFITTING)
_MAX_COMPARED = 3  # Plausible patches that the specialised critics read in one round.
_MAX_REVIEWS = 3  # There is more than one only if a reviewed patch is not accepted.
_MAX_VETOES = 3  # A critic that refuses so many will refuse the next as well.
_REVIEW_SECONDS = 120  # With a plausible patch available, a review is not worth a longer wait.
_REASON_CHARS = 400

# Evidence that is worth a call: every kind in one of these sets must be found. Each set shows the
# patched code misbehaving. Other findings are common in right patches, which a model then keeps.
_CONCRETE_FAULTS = (
    {EvidenceKind.NEW_ERROR},
    {EvidenceKind.REMAINING_ERROR},
    {EvidenceKind.SWALLOWED_ERROR},
    {EvidenceKind.CALL_ORDER},
    {EvidenceKind.READS_TEST_DATA},
    {EvidenceKind.FEWER_TESTS},
    {EvidenceKind.TEST_LITERAL, EvidenceKind.ONLY_TEST_INPUT},
)

# A reviewer that was disabled as a proposer for another reason can still review.
_UNAVAILABLE = (StopReason.MODEL_UNAVAILABLE, StopReason.COST_BUDGET)


class ReviewQueue:
    """Starts reviews, and records their results."""

    def __init__(
        self,
        tree: Tree,
        jobs: JobQueue,
        budget: SearchBudget,
        reviewer: Reviewer | None,
        *,
        critics: bool,
        shows_objections: bool,
    ) -> None:
        self.results = ReviewResults(tree.state, reviewer.name if reviewer else None)
        self._tree = tree
        self._state = tree.state
        self._emit = tree.recorder.emit
        self._jobs = jobs
        self._budget = budget
        self._reviewer = reviewer
        self._critics = critics
        self._shows_objections = shows_objections
        self._asked: set[tuple[Node, ReviewKind]] = set()
        self._has_failed = False  # A review came too late, or could not be read.

    @property
    def is_dependable(self) -> bool:
        """Whether a review can be expected, to take the place of a search for alternatives."""
        return self._is_available() and not self._has_failed

    def start_due(self, chosen: Node, shortlist: Sequence[Node]) -> None:
        """Start the reviews that are needed before `chosen` can be accepted."""
        if not self._is_available():
            return
        reviews = sum(critic is ReviewKind.REVIEW for _, critic in self._asked)
        vetoed = self.results.vetoed()
        if not self.results.votes()[chosen] and reviews < _MAX_REVIEWS and not vetoed:
            self.start(chosen, ReviewKind.REVIEW)
        if self._shows_objections and _needs_answer(chosen):
            self.start(chosen, ReviewKind.OBJECTIONS)
        if self._critics and len(vetoed) < _MAX_VETOES:
            for node in list(dict.fromkeys([chosen, *shortlist]))[:_MAX_COMPARED]:
                for critic in _SPECIALISED_CRITICS:
                    self.start(node, critic)

    def start(self, node: Node, critic: ReviewKind) -> None:
        """Start a review, unless this critic has been asked about this node before."""
        reviewer = self._reviewer
        if reviewer is None or (node, critic) in self._asked:
            return
        if any(review.critic == critic for review in node.reviews):
            return
        self._asked.add((node, critic))
        earlier_calls = tuple(
            call
            for call in list(self._state.calls.values())  # Workers add calls meanwhile.
            if call.asked.node == node.id and call.asked.expansion is None
        )
        seconds_left = self._time_limit(critic)

        def work(cancel: Cancel) -> Review:
            examine = self._tree.examiner(self._jobs, cancel)
            request = ProposalRequest(
                None, node, examine, cancel, seconds_left, earlier_calls=earlier_calls
            )
            return reviewer.review(request, critic)

        on_end = partial(self._on_result, reviewer, node, critic)
        self._jobs.start(JobKind.REVIEW, node.id, work, on_end)

    def _is_available(self) -> bool:
        if self._reviewer is None:
            return False
        disabled = self._state.disabled.get(self._reviewer.name)
        return disabled is None or disabled.reason not in _UNAVAILABLE

    def _time_limit(self, critic: ReviewKind) -> Callable[[], float]:
        """Return a function that gives the seconds left for a review that starts now."""
        budget = self._budget
        if critic is ReviewKind.FEEDBACK:  # The search cannot continue without it.
            return budget.seconds_left
        deadline = min(budget.limits.seconds, budget.seconds_spent() + _REVIEW_SECONDS)
        return lambda: deadline - budget.seconds_spent()

    def _on_result(
        self, reviewer: Reviewer, node: Node, critic: ReviewKind, result: Review | Exception
    ) -> None:
        if isinstance(result, Cancelled):
            self._asked.discard((node, critic))
            return
        if critic is ReviewKind.REVIEW and (
            isinstance(result, Exception) or result.review.malformed
        ):
            self._has_failed = True
        if isinstance(result, Review):
            if result.improvement and not node.pruned_by:
                dedup_key = self._tree.dedup_key_of(result.improvement)
                self._tree.add(node, reviewer.name, result.improvement, dedup_key)
            self._emit(result.review)
            if result.review.malformed:
                self._emit(Noted(f"The {critic} of #{node.id}: {result.review.text}"))
        elif isinstance(result, Stop) and result.reason in _UNAVAILABLE:
            self._tree.disable(reviewer.name, result)
        elif isinstance(result, Stop) and result.reason is StopReason.TIME_BUDGET:
            if critic is not ReviewKind.FEEDBACK:
                late = f"The model's {critic} of #{node.id} did not come in time."
                self._emit(Noted(late, warning=True))
        else:
            raise result


def _needs_answer(node: Node) -> bool:
    """Return whether the model's own patch shows a concrete fault. It is asked only once."""
    reviews = (review for each in node.lineage() for review in each.reviews)
    was_asked = any(review.critic == ReviewKind.OBJECTIONS for review in reviews)
    kinds = {objection.kind for objection in node.objections}
    has_fault = any(fault <= kinds for fault in _CONCRETE_FAULTS)
    return node.proposed.call is not None and has_fault and not was_asked


class ReviewResults:
    """Reads the reviewer's votes, approvals and vetoes from the state, and changes nothing."""

    def __init__(self, state: RunState, reviewer: str | None) -> None:
        self._state = state
        self._reviewer = reviewer

    def votes(self) -> Counter[Node]:
        """Count how often the reviewer wrote each node's code, whoever proposed it first."""
        if self._reviewer is None:
            return Counter()
        state = self._state
        written = [child for each in state.expansions_by(self._reviewer) for child in each.children]
        for node in state.live.values():
            written += self._improvements(node)
        return Counter(map(state.original_of, written))

    def describe_votes(self, node: Node) -> str:
        """Return a clause to add to the reason for choosing the node, if it has several votes."""
        votes = self.votes()[node]
        return f"; the model wrote this code {votes} times" if votes > 1 else ""

    def vetoed(self) -> list[Node]:
        """Return the passing nodes that have a veto."""
        return [node for node in self._state.live.values() if node.passing and node.vetoes]

    def endorses_any(self, nodes: Sequence[Node]) -> bool:
        """Return whether the reviewer wrote or approved one of the nodes."""
        votes = self.votes()
        return any(votes[node] or self._is_approved(node) for node in nodes)

    def worth_stopping_for(self, plausible: Sequence[Node]) -> Sequence[Node]:
        """Return the plausible patches that may end the search.

        A veto shows that passing is not enough, so only the reviewer's own patches count then.
        """
        if not plausible or not 0 < len(self.vetoed()) < _MAX_VETOES:
            return plausible
        votes = self.votes()
        return [node for node in plausible if votes[node] and not node.vetoes]

    def shortlist(self, plausible: Sequence[Node]) -> list[Node]:
        """Return the patches that tie for first place by the reviews.

        In order, it prefers no veto, no passing revision, more votes, and higher critics' scores.
        """
        votes = self.votes()

        def rank(node: Node) -> tuple[bool, bool, int, float]:
            reviews = (review for review in node.reviews if review.critic in _SPECIALISED_CRITICS)
            scores = [review.score for review in reviews if review.score is not None]
            superseded = any(
                votes[child] and child in plausible and not child.vetoes for child in node.children
            )
            return not node.vetoes, not superseded, votes[node], fmean(scores) if scores else -1

        best = max(map(rank, plausible), default=None)
        return [node for node in plausible if rank(node) == best]

    def warnings(self, node: Node) -> Iterator[str]:
        """Yield the model's answer to the evidence against a patch, and its own objections."""
        if not self._improvements(node):
            for review in node.reviews:
                if review.critic == ReviewKind.OBJECTIONS and not review.malformed:
                    yield f"The model's answer: {one_line(review.text, _REASON_CHARS)}"
        for veto in node.vetoes:
            reason = one_line(veto.text, _REASON_CHARS)
            critic = veto.critic if veto.critic == ReviewKind.REVIEW else f"{veto.critic} critic"
            yield f"The model's {critic} vetoed this patch, and nothing better was found: {reason}"
        vetoed = self.vetoed()
        if vetoed and not node.vetoes and not self.votes()[node]:
            reason = one_line(vetoed[0].vetoes[0].text, _REASON_CHARS)
            yield f"The model vetoed another patch (#{vetoed[0].id}), which passes too: {reason}"
        for other in self._improvements(node):
            summary = one_line(other.proposed.summary, _REASON_CHARS)
            yield f"The model preferred a patch (#{other.id}) that was not verified: {summary}"
        number = node.proposed.expansion
        if number is not None and (ended := self._state.expansions[number].ended):
            yield from ended.warnings

    def _is_approved(self, node: Node) -> bool:
        reviewed = any(r.critic == ReviewKind.REVIEW and not r.malformed for r in node.reviews)
        return reviewed and not node.vetoes and not self._improvements(node)

    def _improvements(self, node: Node) -> list[Node]:
        """Return the patches that reviews offered in its place. The same code is an approval."""
        if not node.reviews:
            return []
        return [
            child
            for child in node.children
            if child.proposed.proposer == self._reviewer
            and child.proposed.expansion is None
            and child.proposed.duplicate_of != node.id
        ]
