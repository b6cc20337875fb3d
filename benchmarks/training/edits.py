"""Learns which edit is likely in which context, from fix commits alone. No test is run."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, starmap
from pathlib import Path

from msgspec import Struct

from benchmarks.textbook.run import bugs
from benchmarks.training.regression import Choice, Option, fit
from benchmarks.training.tasks import FIX_LINES, TEXTBOOK, subject_of
from repairer.bench.fix_commits import FixCommit, fix_commits
from repairer.locate.evidence import Evidence, Suspects
from repairer.patch.patch import Files, Patch, PatchedFiles
from repairer.propose.templates.learned import context_features, rule_feature
from repairer.propose.templates.project import ProjectIndex
from repairer.propose.templates.proposer import RULES, edit_shares, suspect_sites
from repairer.propose.templates.rewriting import Edit
from repairer.propose.templates.rule import Rule
from repairer.propose.templates.site import Site, header_lines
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
_FOLDS = 4
_ROUNDS = 30
_PENALTY = 5.0  # A rule's own estimate stands unless several fixes contradict it.
_TEXTBOOK_IMPORTANCE = 4.0  # Together they then count about as much as the real fixes.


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


def small_fixes(clone: Path, wanted: int) -> list[FixCommit]:
    """Return the clone's newest fixes of one hunk. Those with a test are surer, and come first."""
    fixes = filter(_is_one_hunk_fix, fix_commits(clone, FIX_LINES, need_tests=False))
    return sorted(fixes, key=lambda fix: not fix.changes_tests)[:wanted]


def mine_fix(project: str, name: str, faulty: Files, fixed: Files) -> MinedFix:
    """Return the fix with the edits that the rules make at its place."""
    edits = list(_edits(faulty, fixed))
    if not any(is_fix and share for _, _, share, _, is_fix in edits):
        return MinedFix(project, name, [])
    return MinedFix(project, name, list(starmap(_candidate, edits)))


def mine_textbook() -> Iterator[MinedFix]:
    """Yield the textbook faults. They stand for new code, whose faults are seldom committed."""
    for bug in bugs():
        faulty, fixed = ({"algorithm.py": code.encode()} for code in (bug.faulty, bug.correct))
        if len(Patch.between(faulty, fixed).hunks) == 1:
            yield mine_fix(TEXTBOOK, bug.id, faulty, fixed)


def fit_edits(fixes: list[MinedFix]) -> dict[str, float]:
    """Return the feature weights under which the maintainers' edits are likeliest."""
    choices = [
        Choice(_options(fix), _TEXTBOOK_IMPORTANCE if fix.project == TEXTBOOK else 1)
        for fix in fixes
        if fix.candidates
    ]
    return fit(choices, lambda _: _PENALTY, _ROUNDS)


def cross_validated_ranks(fixes: list[MinedFix]) -> Iterator[int]:
    """Yield the rank of each real fix, under weights that are fitted without its project."""
    projects = sorted({fix.project for fix in fixes} - {TEXTBOOK})
    for fold in range(_FOLDS):
        left_out = projects[fold::_FOLDS]
        weights = fit_edits([fix for fix in fixes if fix.project not in left_out])
        yield from (
            rank_of_fix(f, weights) for f in fixes if f.project in left_out and f.candidates
        )


def rank_of_fix(fix: MinedFix, weights: dict[str, float]) -> int:
    """Return the position of the maintainers' edit among the candidates, counted from 1."""
    scored = [
        (each.weight * math.exp(sum(weights.get(name, 0) for name in each.features)), each.is_fix)
        for each in fix.candidates
    ]
    best = max(score for score, is_right in scored if is_right)
    return 1 + sum(score >= best for score, is_right in scored if not is_right)


def _options(fix: MinedFix) -> list[Option]:
    """Return the candidates for a fit. Those with the same features count as one, for speed."""
    totals: defaultdict[tuple[bool, tuple[str, ...]], float] = defaultdict(float)
    for each in fix.candidates:
        totals[each.is_fix, tuple(each.features)] += each.weight
    return [
        Option(dict.fromkeys(features, 1), is_fix, math.log(weight))
        for (is_fix, features), weight in totals.items()
        if weight
    ]


def _is_one_hunk_fix(fix: FixCommit) -> bool:
    subject = subject_of(fix)
    return (
        len(fix.patch.hunks) == 1
        and fix.patch.paths[0].endswith(".py")
        and bool(fix.changes_tests or _FIX_SUBJECT.search(subject))
        and not _COSMETIC_SUBJECT.search(subject)
    )


def _candidate(rule: Rule, site: Site, share: float, edit: Edit, is_fix: bool) -> Candidate:
    features = [rule_feature(rule.name), *context_features(site, edit)]
    return Candidate(rule.name, rule.frequency * share, features, is_fix)


def _edits(faulty: Files, fixed: Files) -> Iterator[tuple[Rule, Site, float, Edit, bool]]:
    """Yield every rule's edits to the changed statements, or to those beside an insertion."""
    [(path, hunk)] = Patch.between(faulty, fixed).hunks
    before, after = load_source(faulty[path]), load_source(fixed[path])
    if before.tree is None:
        return
    lines = range(hunk.start + 1, hunk.stop + 1) or range(hunk.start, hunk.start + 2)
    suspects = Suspects(tuple(SuspectLine(path, line, 1.0) for line in lines))
    project = ProjectIndex(Evidence(PatchedFiles(faulty, Patch()), (), lambda _: True))
    changed = (len("".join(before.lines[: hunk.start])), len("".join(before.lines[: hunk.stop])))
    for _, site in islice(suspect_sites(project, suspects), _MAX_STATEMENTS):
        if len(header_lines(site.statement)) > _MAX_STATEMENT_LINES:
            return
        for rule in RULES:
            for share, edit in edit_shares(rule, site):
                yield rule, site, share, edit, _gives(edit, before.text, after.text, changed)


def _gives(edit: Edit, before: str, after: str, changed: tuple[int, int]) -> bool:
    """Return whether the edit turns `before` into `after`, apart from layout and messages."""
    start = before.rfind("\n", 0, min(edit.spans[0].start, changed[0])) + 1
    stop = before.find("\n", max(edit.spans[-1].stop, changed[1])) + 1 or len(before)
    old, edited, fixed = (
        _without_layout(text[start : len(text) - len(before) + stop])
        for text in (before, edit.apply(before), after)
    )
    return edited == fixed != old


@lru_cache(maxsize=16)
def _without_layout(code: str) -> str:
    return _LAYOUT.sub("", _MESSAGE.sub(r"\1", code))
