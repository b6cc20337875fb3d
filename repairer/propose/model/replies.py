"""Parses a reply that called no tool: a diff, SEARCH/REPLACE blocks or whole functions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from repairer.patch.apply import FileDiff, parse_diff
from repairer.patch.patch import PatchError
from repairer.propose.model.apply_edits import (
    apply_edits,
    resolve_path,
)
from repairer.propose.model.edits import Edit, Move, Replace, Rewrite
from repairer.propose.model.whole_functions import parse_block
from repairer.propose.protocol import Findings, Proposal, UnappliedEdit
from repairer.stops import Stop, StopReason
from repairer.text import one_line, shorten

_THINKING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)  # As local models write it.
_FENCE = re.compile(r"^( {0,3})(`{3,}|~{3,})([^\n`]*)\n(.*?)^\1\2[`~]*[ \t]*$", re.M | re.DOTALL)
_SEARCH = re.compile(r"^[ \t]*<{5,9} ?SEARCH>?[ \t]*\n", re.M)
_REST_OF_BLOCK = re.compile(r"(.*?)^[ \t]*={5,9}[ \t]*\n(.*?)^[ \t]*>{5,9} ?REPLACE", re.M | re.S)
_DIFF_HEADER = re.compile(r"^--- .*\n\+\+\+ |^diff --git ", re.M)
_PATH = re.compile(r"[\w./\\-]*\w\.[A-Za-z]\w*|[\w.-]+(?:/[\w.-]+)+")
_OUTDATED = re.compile(r"^[*`]*TEST_OUTDATED[*`]*:[*`]*\s*(\S.*)", re.M | re.DOTALL)
_UNNAMED = "(unnamed)"  # A placeholder path, since a hunk cannot be parsed without a header.
_LIST_ITEM = re.compile(r"^[*#]* ?\d+[.)]\s+(\S.*)", re.M)
_DATA_BLOCK = re.compile(r'^<(data-\w+) of="([^\n]*)">\n(.*?)^</\1>[ \t]*$', re.M | re.DOTALL)
# Matches only between definitions. A marker inside a function means that lines are missing, so
# it is kept, and the function then fails to parse.
_GAP_MARKER = re.compile(r"^@@ (?:line \d+|whole .*) @@\n(?=\S|\s+(?:def |async def |@))", re.M)


@dataclass(frozen=True)
class OutdatedTest:
    """The model's conclusion that the code is right and the test is not."""

    reason: str

    @property
    def summary(self) -> str:
        return one_line(self.reason, 600)

    def as_stop(self) -> Stop:
        return Stop(
            StopReason.TEST_OUTDATED,
            "The model concluded that the test is out of date, not the code "
            f"({self.summary.rstrip('.')}); update the test, or say what is wanted with --issue.",
        )


def read_reply(text: str, findings: Findings) -> Proposal | UnappliedEdit | OutdatedTest | None:
    """Return the patch or conclusion in a reply's text, or None if it contains neither."""
    text = without_thinking(text) + "\n"
    prose = _DATA_BLOCK.sub("", _FENCE.sub("", text))
    try:
        edits = _search_replace_edits(text, findings) or _diff_edits(text, findings)
    except PatchError as error:
        return UnappliedEdit(text, _diagnosis(prose), f"Nothing was applied. {error}")
    if not edits and (outdated := _OUTDATED.search(prose)):
        return OutdatedTest(outdated[1])
    text = _markers_as_fences(text)
    edits = edits or _function_edits(text, findings)
    if edits:
        return apply_edits(edits, _diagnosis(prose), findings)
    if broken := [fence[4] for fence in _FENCE.finditer(text) if _is_broken_function(fence[4])]:
        critique = f"Nothing was applied. This is not valid Python:\n{shorten(broken[-1], 1500)}"
        return UnappliedEdit(broken[-1], _diagnosis(prose), critique)
    return None


def without_thinking(text: str) -> str:
    """Return a reply without its leading `<think>` section."""
    return _THINKING.sub("", text.replace("\r\n", "\n"))


def read_list(text: str) -> list[str]:
    """Return the distinct items of a numbered list."""
    items = (one_line(item, 600) for item in _LIST_ITEM.findall(without_thinking(text)))
    return list({item.lower(): item for item in items}.values())


def _markers_as_fences(text: str) -> str:
    """Replace data tags with code fences, since small models copy the tags from the prompt."""
    text = _FENCE.sub(lambda fence: _DATA_BLOCK.sub(r"# \2\n\3", fence[0]), text)
    return _GAP_MARKER.sub("", _DATA_BLOCK.sub(r"```\n# \2\n\3```", text))


def _diagnosis(prose: str) -> str:
    """Return the first line of several words that comes before the edits."""
    before_edits = re.split(r"^\s*(?:<{5}|--- |diff --git )", prose, maxsplit=1, flags=re.M)[0]
    lines = (line.strip(" #*") for line in before_edits.splitlines())
    return next((line for line in lines if len(line.split()) > 1), "")


def _search_replace_edits(text: str, findings: Findings) -> list[Edit]:
    before, *pieces = _SEARCH.split(text)
    edits: list[Edit] = []
    path = ""
    for piece in pieces:
        block = _REST_OF_BLOCK.match(piece)
        if block is None:
            raise PatchError("A SEARCH block has no `=======` line, or no `>>>>>>> REPLACE` line.")
        path = _path_above(before, findings) or path
        edits.append(Replace(path, block[1], block[2]))
        before = piece[block.end() :]
    return edits


def _path_above(text: str, findings: Findings) -> str:
    """Return the last line if it is a path, or else the last project file named near the end."""
    files = findings.evidence.files
    lines = [line for line in text.splitlines() if not re.fullmatch(r"\s*([`~]{3,}\w*)?\s*", line)]
    last = lines[-1].strip(" \t#*`:") if lines else ""
    if last in files or _PATH.fullmatch(last):
        return last
    named = (resolve_path(word, files) for word in reversed(_PATH.findall(" ".join(lines[-2:]))))
    return next((path for path in named if path in files and findings.evidence.editable(path)), "")


def _diff_edits(text: str, findings: Findings) -> list[Edit]:
    texts = []
    for fence in _FENCE.finditer(text):
        body = re.sub(rf"(?m)^{fence[1]}", "", fence[4])
        if _DIFF_HEADER.search(body):
            texts.append(body)
        elif fence[3].strip() in ("diff", "patch") or body.startswith("@@ -"):
            path = _path_above(text[: fence.start()], findings) or _UNNAMED
            opening = "" if body.startswith("@@") else "@@\n"
            texts.append(f"--- a/{path}\n+++ b/{path}\n{opening}{body}")
    rest = _FENCE.sub("", text)
    if re.search(r"^ {0,3}(```|~~~)", rest, re.M):
        raise PatchError("A fenced block is never closed, so the reply may be incomplete.")
    if not texts and _DIFF_HEADER.search(rest):
        texts = [rest]
    diffs = [diff for each in texts for diff in parse_diff(each.encode(errors="replace"))]
    return [edit for diff in diffs for edit in _edits_in(diff)]


def _edits_in(diff: FileDiff) -> Iterator[Edit]:
    if diff.kind == "delete":
        yield Move(diff.old_path, None)
        return
    if diff.kind == "rename":
        yield Move(diff.old_path, diff.path)
    path = "" if diff.path == _UNNAMED else diff.path
    # Work from the bottom up, so that earlier edits do not shift a hunk's line number.
    for hunk in reversed(diff.hunks):
        old, new = (b"".join(lines).decode(errors="replace") for lines in (hunk.old, hunk.new))
        if old != new:
            yield Replace(path, old, new, hunk.line)


def _function_edits(text: str, findings: Findings) -> list[Edit]:
    """Return an edit for each block of whole functions.

    Replies often quote the faulty code and the test as well. Those blocks are skipped.
    """
    rewrites: dict[tuple[str, ...], Edit] = {}
    for fence in _FENCE.finditer(text):
        block = parse_block(fence[4])
        if block is None or all(_is_test(each.node.name, findings) for each in block.functions):
            continue
        path = ""
        if leading_comment := re.match(r"\s*#.*", fence[4]):
            path = _path_above(leading_comment[0], findings)
        if not path:
            after_language = fence[3].partition(" ")[2]
            path = _path_above(f"{text[: fence.start()]}\n{after_language}", findings)
        rewrite = Rewrite(path, block)
        key = (path, *(function.qualname for function in block.functions))
        if key not in rewrites or not _changes_nothing(rewrite, findings):
            rewrites[key] = rewrite
    edits = list(rewrites.values())
    return [edit for edit in edits if not _changes_nothing(edit, findings)] or edits


def _is_broken_function(code: str) -> bool:
    return bool(re.search(r"^\s*(async )?def \w+\(", code, re.M)) and parse_block(code) is None


def _is_test(name: str, findings: Findings) -> bool:
    suspects = (suspect.qualname.rpartition(".")[2] for suspect in findings.suspects.functions)
    return name.startswith("test") and name not in suspects


def _changes_nothing(edit: Edit, findings: Findings) -> bool:
    result = apply_edits([edit], "", findings)
    return isinstance(result, Proposal) and result.patch == findings.evidence.files.patch
