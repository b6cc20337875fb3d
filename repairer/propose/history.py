"""Proposes reverts of recent changes, with as few hunks as possible."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice

from repairer.locate.evidence import Evidence
from repairer.patch.patch import FileChange, Patch
from repairer.propose.protocol import RULE_BASED, Batch, Proposal, ProposalRequest
from repairer.text import count
from repairer.workspace.history import RecentChange, apply_hunks, hunk_reverts

_BATCH = 24
_MAX_SINGLES = 200
_MAX_PAIRED = 12  # Larger sets come from undoing a whole change, which is then minimised.
_PRIOR = 0.5
# The tests passed before this change, so a revert restores code that is known to have worked.
_BREAKING_PRIOR = 0.9


@dataclass(frozen=True)
class _Undo:
    """The revert of one hunk of a recent change."""

    edit: FileChange
    label: str
    broke_tests: bool


class HistoryProposer:
    """Reverts the breaking change, then single hunks, pairs of hunks, and whole changes."""

    name = "history"
    traits = RULE_BASED

    def __init__(
        self,
        changes: Sequence[RecentChange],
        refusals: Callable[[Patch], Iterable[str]] = lambda patch: (),
    ) -> None:
        self._changes = changes
        self._refusals = refusals
        self._stream: Iterator[Proposal] | None = None

    def propose(self, request: ProposalRequest) -> Batch:
        if request.node.patch:
            return Batch(exhausted=True)
        if self._stream is None:
            self._stream = self._proposals(request.examine(request.node).evidence)
        proposals = tuple(islice(self._stream, _BATCH))
        return Batch(proposals, exhausted=len(proposals) < _BATCH)

    def _proposals(self, evidence: Evidence) -> Iterator[Proposal]:
        undos = [
            _Undo(edit, change.label, change.broke_tests)
            for change in self._changes
            for edit in hunk_reverts(change, evidence.files)
            if evidence.editable(edit.path) and not any(self._refusals(Patch((edit,))))
        ]
        undos.sort(key=lambda u: (not u.broke_tests, not _is_near_failure(u.edit, evidence)))
        # The whole breaking change comes first, as a large one may have hundreds of hunks.
        sets: list[Sequence[_Undo]] = [[undo for undo in undos if undo.broke_tests]]
        sets += [[undo] for undo in undos[:_MAX_SINGLES]]
        sets += combinations(undos[:_MAX_PAIRED], 2)
        sets += [[undo for undo in undos if undo.label == c.label] for c in self._changes]
        for chosen in (*sets, undos):
            if patch := _combined(chosen, evidence):
                labels = " and ".join(dict.fromkeys(undo.label for undo in chosen))
                first = chosen[0].edit
                line = first.hunks[0].start + 1 if first.hunks else 1
                summary = f"undo {count(len(chosen), 'hunk')} of {labels}"
                prior = _BREAKING_PRIOR if all(undo.broke_tests for undo in chosen) else _PRIOR
                yield Proposal(patch, summary, "undo", f"{first.path}:{line}", prior)


def _is_near_failure(edit: FileChange, evidence: Evidence) -> bool:
    """Return whether a failing test runs a line in or next to the edit."""
    around = {line for hunk in edit.hunks for line in range(hunk.start, hunk.stop + 2)}
    return any(not around.isdisjoint(test.lines.get(edit.path, ())) for test in evidence.failing)


def _combined(undos: Sequence[_Undo], evidence: Evidence) -> Patch | None:
    """Return the patch that makes all the reverts, or None if two of them overlap."""
    contents = {}
    for path in {undo.edit.path for undo in undos}:
        hunks = [hunk for undo in undos if undo.edit.path == path for hunk in undo.edit.hunks]
        contents[path] = apply_hunks(path, hunks, evidence.files)
        if contents[path] is None:
            return None
    return evidence.files.edited(contents)
