"""Chooses the project's code that the model is shown: the likely edits, and what they use.

Code is shown if the look-up that it may save is worth its size, never because there is room. Given
parts of a file or class, a model nearly always reads the rest, so a likely one is shown whole.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import chain, islice

from repairer.locate.evidence import Evidence, group_by_cause, mentions
from repairer.propose.model.excerpts import (
    around,
    code_of_file,
    excerpt,
    rows_with_keys,
    summary,
    without_long_docstring,
)
from repairer.propose.model.listing import CodeListing, size_of
from repairer.propose.model.relevance import Site, rank_sites
from repairer.propose.model.untrusted_text import as_data, public_source
from repairer.propose.protocol import Findings
from repairer.python.source import (
    FunctionNode,
    class_headings,
    definitions,
    docstring,
    span,
    used_names,
)
from repairer_sandboxes.messages import Failure

# Sizes in characters. They were chosen by trial on real fix commits.
_CHARS_PER_SHARE = 25_000  # A site with a tenth of the expected edits may be 2,500 long.
_TOP_CHARS = 7500
_DOUBTFUL_TOP_CHARS = 3000  # For a table, or a top site that is not a leading one.
_ALL_SITES_CHARS = 7500
_OTHER_SITES_CHARS = 1200  # What the others may take in any case.
_WHOLE_PROJECT_CHARS = 5000
_WHOLE_CHARS = 16_000  # For all whole files and classes, with the top site.
_SHORT_WHOLE_CHARS = 5000  # The top site's is shown whole at this size, whatever its share.
_SMALL_MODULES_CHARS = 2000
_TWIN_CHARS = 1200
_SIBLING_CHARS = 700
_FIRST_SUSPECT_CHARS = 700
_CONSTANT_CHARS = 400
_CONSTANTS_CHARS = 800
_DOCSTRING_CHARS = 2000  # Of a leading function.
_ALL_DOCSTRINGS_CHARS = 3500  # With no more than this, a whole file or class has no gaps.
_IMPORTS_CHARS = 650
_OUTLINE_CHARS = 320

_MIN_SHARE = 0.03
_WHOLE_SHARE = 0.2  # A file or class with less is likelier not to be needed.
_OUTLINE_SHARE = 0.02
_LEADING_SHARE = 0.12  # Such a site comes with its constants and imports.
_SIMILAR_NAME = 0.6
_TWIN_SIMILARITY = 0.7  # The share of their names that two functions have in common.
_MAX_CAUSES = 3
_MAX_FRAMES = 3  # For each cause.
_MAX_LOOSE_LINES = 6
_LOOSE_LINE_SCORE = 0.3

_MISSING_NAME = re.compile(
    r"'(?P<owner>[\w.]+)'(?: object)? has no attribute '(?P<attribute>\w+)'"
    r"|cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'"
)


class CodeChoice:
    """Chooses code for one node's failures."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._evidence = evidence = findings.evidence
        self._share_by_site = rank_sites(findings)
        self._keys = mentions(evidence).names
        self._top = next(iter(self._share_by_site), None)
        self._focus: dict[str, list[int]] = {}
        suspects = ((each.path, each.line) for each in findings.suspects.lines)
        for path, line in chain(_frames(evidence), suspects):
            self._focus.setdefault(path, []).append(line)
        failures = [cause[0].failure for cause in group_by_cause(evidence.failing)[:_MAX_CAUSES]]
        siblings = filter(None, map(self._sibling_of_missing_name, failures))
        self._siblings = list(dict.fromkeys(siblings))

    def add_leading(self, listing: CodeListing) -> None:
        """Add only the likeliest code: the top site, and suspects that are not in any site."""
        if top := self._top:
            is_leading = self._share_by_site[top] >= _LEADING_SHARE
            if is_leading or not self._siblings:
                max_chars = _TOP_CHARS if is_leading and top.is_function else _DOUBTFUL_TOP_CHARS
                self._add(listing, top, min(max_chars, listing.limit // 2))
        if not self._siblings:  # A missing name is not the fault of any line.
            self._add_loose_lines(listing)

    def add_all(self, listing: CodeListing) -> None:
        """Add the likely sites, with the top one's surroundings and what the leading ones use."""
        if _add_whole_project(listing, self._evidence, list(self._focus)):
            return
        self.add_leading(listing)
        self._add_whole_scopes(listing)
        for sibling in self._siblings:
            self._add(listing, sibling, _SIBLING_CHARS)
            self._add_classes_used(listing, sibling)
        if (top := self._top) is None:
            return
        with listing.at_most(max(_ALL_SITES_CHARS - listing.size, _OTHER_SITES_CHARS)):
            self._add_other_sites(listing)
        self._add_first_suspect(listing)
        with listing.at_most(_TWIN_CHARS):
            for twin in self._namesakes(top):
                if len(twin.names & top.names) >= _TWIN_SIMILARITY * len(twin.names | top.names):
                    self._add(listing, twin, twin.size)
        least = min(_LEADING_SHARE, self._share_by_site[top] / 2)
        likely = (site for site, share in self._share_by_site.items() if share >= least)
        leading = [site for site in chain(self._siblings, likely) if _is_shown(listing, site)]
        with listing.at_most(_CONSTANTS_CHARS):
            self._add_constants(listing, leading)
        with listing.at_most(_IMPORTS_CHARS):
            for site in leading:
                _add_imports(listing, site)
        with listing.at_most(_SMALL_MODULES_CHARS):
            _add_imported_modules(listing, self._evidence, next(iter(self._siblings), top))

    def outline(self, listing: CodeListing, max_chars: int) -> str:
        """Name the functions that are not shown: the top site's namesakes, then its neighbours."""
        centre = next(iter(self._siblings), self._top)
        if centre is None:
            return ""

        def distance(site: Site) -> tuple[bool, int]:
            lines_apart = abs(site.definition.lines.start - centre.definition.lines.start)
            return site.owner != centre.owner, lines_apart

        shares = self._share_by_site.items()
        likely = [site for site, share in shares if share >= _OUTLINE_SHARE]
        near = (
            site
            for site in self._share_by_site
            if site.path == centre.path and site.owner in ("", centre.owner) and site.is_function
        )
        names_by_scope: dict[str, dict[str, None]] = {}
        text = ""
        for site in chain(likely, self._namesakes(centre)[:3], sorted(near, key=distance)):
            if not _is_shown(listing, site):
                names_by_scope.setdefault(site.owner or site.path, {})[site.name] = None
                rows = (f"{scope}: {' '.join(names)}" for scope, names in names_by_scope.items())
                longer = "\n".join(rows)
                if len(longer) > min(max_chars, _OUTLINE_CHARS):
                    break
                text = longer
        return text and as_data("outline", text)

    def _add(self, listing: CodeListing, site: Site, max_chars: int) -> bool:
        node = site.definition.node
        lines = excerpt(site.source, node, self._focus.get(site.path, ()), max_chars)
        if site.size > max_chars and rows_with_keys(node, self._keys):
            lines = summary(site.source, node, self._keys, max_chars)
        text = docstring(node) if isinstance(node, FunctionNode) else range(0)
        is_leading = site is self._top or self._share_by_site[site] >= _LEADING_SHARE
        if is_leading and size_of(site.source, text) <= _DOCSTRING_CHARS:
            lines.update(text)  # The patch must keep it true.
        return listing.add(site.path, lines)

    def _add_whole_scopes(self, listing: CodeListing) -> None:
        """Add the files, or else the classes, whose share of the edits is worth their size."""
        share_by_scope: defaultdict[tuple[str, str], float] = defaultdict(float)
        for site, share in self._share_by_site.items():
            for owner in {"", site.owner}:
                share_by_scope[site.path, owner] += share
        centres = self._siblings or list(islice(self._share_by_site, 1))
        leading = (s for s, share in self._share_by_site.items() if share >= _LEADING_SHARE)
        with listing.at_most(min(_WHOLE_CHARS, listing.limit * 2 // 3) - listing.size):
            for site in chain(centres, leading):
                for owner in dict.fromkeys(("", site.owner)):
                    share = 1 if site in self._siblings else share_by_scope[site.path, owner]
                    worth = share * _CHARS_PER_SHARE if share >= _WHOLE_SHARE else 0
                    least = _SHORT_WHOLE_CHARS if site in centres else 0
                    if _add_scope(listing, site, owner, max(worth, least)):
                        break

    def _add_other_sites(self, listing: CodeListing) -> None:
        for site, share in islice(self._share_by_site.items(), 1, None):
            if share < _MIN_SHARE:
                break
            if site.size <= share * _CHARS_PER_SHARE:
                self._add(listing, site, site.size)

    def _add_first_suspect(self, listing: CodeListing) -> None:
        """Add the code around the likeliest line, which in a regression is the one that changed."""
        for suspect in self._findings.suspects.lines[:1]:
            for site in self._share_by_site:
                is_here = site.path == suspect.path and suspect.line in site.definition.lines
                if is_here and not listing.shows(suspect.path, suspect.line):
                    self._add(listing, site, _FIRST_SUSPECT_CHARS)

    def _add_constants(self, listing: CodeListing, users: list[Site]) -> None:
        """Add the constants that these sites use, and those that the constants are made from."""
        constants = [site for site in self._share_by_site if not site.is_function]
        pending = list(users)
        for user in pending:
            for site in constants:
                if _can_use(user, site) and site not in pending:
                    lines = summary(site.source, site.definition.node, self._keys, _CONSTANT_CHARS)
                    if listing.add(site.path, lines):
                        pending.append(site)

    def _add_classes_used(self, listing: CodeListing, sibling: Site) -> None:
        """Add the short classes that the sibling uses, since the new code may need their like."""
        with listing.at_most(_SIBLING_CHARS * 2):
            for name in sorted(sibling.names - {sibling.owner}):
                for each in definitions(sibling.source).get(name, ()):
                    if isinstance(each.node, ast.ClassDef) and _resembles(name, sibling.name):
                        listing.add(sibling.path, without_long_docstring(each.node))

    def _namesakes(self, site: Site) -> list[Site]:
        """Return the other functions of the same name, which may have the same fault."""
        if not site.is_function or site.name.startswith("__"):
            return []
        return [s for s in self._share_by_site if s.name == site.name and s is not site]

    def _sibling_of_missing_name(self, failure: Failure) -> Site | None:
        """Return, if a class or module lacks a name, its member with the most similar name.

        Missing code cannot be a suspect. Such a member shows where to add it, and in what style.
        """
        missing = _MISSING_NAME.search(failure.message)
        if missing is None:
            return None
        wanted = missing["attribute"] or missing["name"]
        owner = missing["owner"] or missing["module"]
        bases = [name.rpartition(".")[2] for name in failure.receiver_classes]
        members = [s for s in self._share_by_site if s.owner in bases or _belongs_to(s, owner)]
        similar = [site for site in members if _resembles(site.name, wanted)]
        if similar:
            return max(similar, key=lambda site: _similarity(site.name, wanted))
        return next((site for site in members if _belongs_to(site, owner)), None)

    def _add_loose_lines(self, listing: CodeListing) -> None:
        """Add the suspect lines that no site holds: statements, other languages, broken files."""
        suspects = self._findings.suspects.lines
        likely = ((s.path, s.line) for s in suspects if s.score >= _LOOSE_LINE_SCORE)
        in_sites = {(s.path, line) for s in self._share_by_site for line in s.definition.lines}
        added = 0
        for path, line in chain(_frames(self._evidence), likely):
            source = public_source(listing.files, path)
            if not source or (path, line) in in_sites or listing.shows(path, line):
                continue
            if not source.function_at(line):
                listing.add(path, {*around(line), *class_headings(source, line)})
                added += 1
                if added == _MAX_LOOSE_LINES:
                    return


def _is_shown(listing: CodeListing, site: Site) -> bool:
    return listing.shows(site.path, site.definition.node.lineno)


def _similarity(name: str, other: str) -> float:
    return SequenceMatcher(None, name.lower(), other.lower()).ratio()


def _resembles(name: str, other: str) -> bool:
    return _similarity(name, other) >= _SIMILAR_NAME


def _can_use(user: Site, constant: Site) -> bool:
    """Return whether the user has the constant's name, and sees it or imports one of that name."""
    if constant.name not in user.names or constant.owner not in ("", user.owner):
        return False
    bindings = definitions(user.source).get(constant.name, ())
    return user.path == constant.path or any(isinstance(b.node, ast.ImportFrom) for b in bindings)


def _belongs_to(site: Site, owner: str) -> bool:
    """Return whether the site is a member of the class or module with this name."""
    module = site.path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    return site.owner == owner if site.owner else f".{module}".endswith(f".{owner}")


def _frames(evidence: Evidence) -> Iterator[tuple[str, int]]:
    """Yield the path and line of the innermost editable frames of the commonest failures."""
    for cause in group_by_cause(evidence.failing)[:_MAX_CAUSES]:
        frames = [frame for frame in cause[0].failure.frames if evidence.editable(frame.path)]
        yield from ((frame.path, frame.line) for frame in reversed(frames[-_MAX_FRAMES:]))


def _add_whole_project(listing: CodeListing, evidence: Evidence, suspects: list[str]) -> bool:
    """Add every source file if the project is tiny, and return whether it is."""
    framed = (frame.path for test in evidence.failing for frame in test.failure.frames)
    kinds = (".py", *{path[path.rfind(".") :] for path in chain(suspects, framed)})
    code = (path for path in sorted(evidence.files) if path.endswith(kinds))
    paths = []
    size = 0
    for path in dict.fromkeys(chain(suspects, filter(evidence.editable, code))):
        paths.append(path)
        size += len(evidence.files.get(path, b"")) + len(path) + 60
        if size > min(_WHOLE_PROJECT_CHARS, listing.limit - listing.size):
            return False
    for path in paths:
        listing.add_file(path)
    return True


def _add_scope(listing: CodeListing, site: Site, owner: str, max_chars: float) -> bool:
    """Add the site's class, or its file if `owner` is empty, unless its code is too long."""
    source = site.source
    if owner:
        node = site.definition.classes[-1]
        what, lines, code = f"class {owner}", set(span(node)), without_long_docstring(node)
    else:
        what, lines, code = "file", set(range(1, len(source.lines) + 1)), code_of_file(source)
    if size_of(source, code) > max_chars:
        return False
    has_little_text = size_of(source, lines - code) <= _ALL_DOCSTRINGS_CHARS
    if has_little_text and listing.add_whole(site.path, lines, what):
        return True
    return listing.add_whole(site.path, code, f"{what}, except for long documentation")


def _add_imported_modules(listing: CodeListing, evidence: Evidence, site: Site) -> None:
    """Add the project's modules from which the site's class, or else the site, uses a name."""
    user = next(reversed(site.definition.classes), site.definition.node)
    by_name = definitions(site.source)
    nodes = (each.node for name in sorted(set(used_names(user))) for each in by_name.get(name, ()))
    for node in dict.fromkeys(nodes):
        if isinstance(node, ast.ImportFrom) and node.module:
            package = "/".join(site.path.split("/")[: -node.level]) if node.level else ""
            ending = f"/{package}/{node.module.replace('.', '/')}.py".replace("//", "/")
            for path in evidence.files:
                if f"/{path}".endswith(ending) and evidence.editable(path):
                    listing.add_file(path)


def _add_imports(listing: CodeListing, site: Site) -> None:
    """Add the imports of the site's file, so that an edit does not repeat one."""
    nodes = {each.node for found in definitions(site.source).values() for each in found}
    imports = (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))
    for node in sorted(imports, key=lambda node: (node.lineno, node.col_offset)):
        listing.add(site.path, summary(site.source, node, site.names, _IMPORTS_CHARS))
