"""Proposes the fixes that a failing check's own tool can make, such as `ruff check --fix`."""

from collections.abc import Callable, Sequence

from repairer.locate.evidence import CHECK
from repairer.patch.patch import Patch
from repairer.propose.protocol import Batch, Proposal, ProposalRequest, Proposer
from repairer_sandboxes.cancel import Cancel

Autofix = Callable[[Patch, Sequence[str], Cancel], Patch]
"""Returns the patch with the tools' own fixes to these files added."""

_PRIOR = 0.95  # The tools make only fixes that they consider safe.
_MAX_FILES = 200


class AutofixFirst:
    """Wraps a proposer, and proposes the tools' fixes for each node before asking it."""

    def __init__(self, proposer: Proposer, autofix: Autofix) -> None:
        self.name = proposer.name
        self.traits = proposer.traits
        self._proposer = proposer
        self._autofix = autofix
        self._asked: set[int] = set()

    def propose(self, request: ProposalRequest) -> Batch:
        node = request.node
        if node.id not in self._asked:
            self._asked.add(node.id)
            patch = self._autofixed(request)
            if patch != node.patch:
                proposal = Proposal(patch, "apply the checks' own fixes", "autofix", prior=_PRIOR)
                return Batch((proposal,))
        return self._proposer.propose(request)

    def _autofixed(self, request: ProposalRequest) -> Patch:
        """Return the node's patch with fixes to the files that its failing checks name."""
        node = request.node
        evidence = request.examine(node).evidence
        checks = (test.failure for test in evidence.failing if test.failure.kind == CHECK)
        named = {frame.path for failure in checks for frame in failure.frames}
        paths = sorted(filter(evidence.editable, named))[:_MAX_FILES]
        return self._autofix(node.patch, paths, request.cancel) if paths else node.patch
