"""Lets a failing check's own tool mend what it can, before any template is tried."""

from collections.abc import Callable, Sequence

from repairer.locate.failures import CHECK
from repairer.patch.patch import Patch
from repairer.propose.protocol import Batch, Proposal, ProposalRequest, Proposer
from repairer_sandboxes.cancel import Cancel

Mender = Callable[[Patch, Sequence[str], Cancel], Patch]
"""Gives the patch with the tools' own fixes to these files added."""

_PRIOR = 0.95  # The tools make only fixes that they hold to be safe.
_MOST_FILES = 200


class AutofixFirst:
    free = True

    def __init__(self, then: Proposer, mend: Mender) -> None:
        self.name = then.name
        self._then, self._mend = then, mend
        self._asked: set[int] = set()

    def propose(self, request: ProposalRequest) -> Batch:
        node = request.node
        if node.id not in self._asked:
            self._asked.add(node.id)
            evidence = request.examine(node).evidence
            checks = (test.failure for test in evidence.failing if test.failure.kind == CHECK)
            named = {frame.path for failure in checks for frame in failure.frames}
            paths = sorted(filter(evidence.editable, named))[:_MOST_FILES]
            patch = self._mend(node.patch, paths, request.cancel) if paths else node.patch
            if patch != node.patch:
                return Batch(
                    (Proposal(patch, "apply the checks' own fixes", "autofix", prior=_PRIOR),)
                )
        return self._then.propose(request)
