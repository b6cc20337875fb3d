"""Learns which edit is likely in which context, from fix commits alone. No test is run."""

import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec import Struct

from benchmarks.training.regression import Choice, Option, fit
from benchmarks.training.tasks import FIX_LINES, subject_of
from repairer.bench.fix_commits import FixCommit, fix_commits
from repairer.locate.evidence import Evidence, Suspects
from repairer.patch.patch import Patch, PatchedFiles
from repairer.propose.templates.learned import context_features, rule_feature
from repairer.propose.templates.project import ProjectIndex
from repairer.propose.templates.proposer import RULES, edit_context, edit_shares, suspect_sites
from repairer.propose.templates.rewriting import Edit
from repairer.propose.templates.site import header_lines
from repairer.python.source import load_source
from repairer.record.events import SuspectLine

_FIX_SUBJECT = re.compile(
    r"\b(fix|bug|correct|handle|crash|wrong|avoid|prevent|error|regression)", re.IGNORECASE
)
_COSMETIC_SUBJECT = re.compile(
    r"typo|\bdoc|comment|spell|lint|flake|pep ?8|style|mypy|typing|annotat|version", re.IGNORECASE
)
_MESSAGE = re.compile(r"(raise [\w.]+)\(.*")
_LAYOUT = re.compile(r"""\s#.*|[\s()'",]""")
_MAX_STATEMENTS = 3
_MAX_STATEMENT_LINES = 10  # A table has thousands of edits, and teaches little.
_ROUNDS = 30
_PENALTY = 4.0  # Strong, so that a rule's own estimate stands unless many fixes contradict it.


class Candidate(Struct, array_like=True):
    """One edit that a rule makes at the place of a real fix."""

    rule: str
    weight: float  # The rule's own estimate.
    features: list[str]
    is_fix: bool


class MinedFix(Struct):
    """A fix commit. It has candidates only if one of them is the maintainers' edit."""

    project: str
    commit: str
    candidates: list[Candidate]


def mine_fixes(clone: Path, wanted: int) -> Iterator[MinedFix]:
    """Yield the clone's newest fixes of one hunk, with the edits that the rules make there."""
    fixes = filter(_is_one_hunk_fix, fix_commits(clone, FIX_LINES, need_tests=False))
    for fix in islice(fixes, wanted):
        candidates = list(_candidates(fix))
        is_reached = any(each.is_fix and each.weight for each in candidates)
        yield MinedFix(clone.name, fix.id, candidates if is_reached else [])


def fit_edits(fixes: list[MinedFix]) -> dict[str, float]:
    """Return the feature weights under which the maintainers' edits are likeliest."""
    choices = [Choice(_options(fix)) for fix in fixes if fix.candidates]
    return fit(choices, lambda _: _PENALTY, _ROUNDS)


def rank_of_fix(fix: MinedFix, weights: dict[str, float]) -> int:
    """Return the position of the maintainers' edit among the candidates, counted from 1."""
    scored = [(option.score(weights), option.is_right) for option in _options(fix)]
    best = max(score for score, is_right in scored if is_right)
    return 1 + sum(score >= best for score, is_right in scored if not is_right)


def _options(fix: MinedFix) -> list[Option]:
    return [
        Option(dict.fromkeys(each.features, 1), each.is_fix, math.log(each.weight))
        for each in fix.candidates
        if each.weight
    ]


def _is_one_hunk_fix(fix: FixCommit) -> bool:
    subject = subject_of(fix)
    return (
        len(fix.patch.hunks) == 1
        and fix.patch.paths[0].endswith(".py")
        and bool(fix.changes_tests or _FIX_SUBJECT.search(subject))
        and not _COSMETIC_SUBJECT.search(subject)
    )


def _candidates(fix: FixCommit) -> Iterator[Candidate]:
    """Yield every rule's edits to the changed statements, or to those beside an insertion."""
    [(path, hunk)] = fix.patch.hunks
    before, after = load_source(fix.before[path]), load_source(fix.after[path])
    if before.tree is None:
        return
    lines = range(hunk.start + 1, hunk.stop + 1) or range(hunk.start, hunk.start + 2)
    suspects = Suspects(tuple(SuspectLine(path, line, 1.0) for line in lines))
    project = ProjectIndex(Evidence(PatchedFiles(fix.before, Patch()), (), lambda _: True))
    changed = (len("".join(before.lines[: hunk.start])), len("".join(before.lines[: hunk.stop])))
    for _, site in islice(suspect_sites(project, suspects), _MAX_STATEMENTS):
        if len(header_lines(site.statement)) > _MAX_STATEMENT_LINES:
            return
        for rule in RULES:
            for share, edit in edit_shares(rule, site):
                context = context_features(rule.name, *edit_context(site, edit))
                is_fix = _gives(edit, before.text, after.text, changed)
                features = [rule_feature(rule.name), *context]
                yield Candidate(rule.name, rule.frequency * share, features, is_fix)


def _gives(edit: Edit, before: str, after: str, changed: tuple[int, int]) -> bool:
    """Return whether the edit turns `before` into `after`, apart from layout and messages."""
    start = before.rfind("\n", 0, min(edit.spans[0].start, changed[0])) + 1
    stop = before.find("\n", max(edit.spans[-1].stop, changed[1])) + 1 or len(before)
    old, edited, fixed = (
        _LAYOUT.sub("", _MESSAGE.sub(r"\1", text[start : len(text) - len(before) + stop]))
        for text in (before, edit.apply(before), after)
    )
    return edited == fixed != old
