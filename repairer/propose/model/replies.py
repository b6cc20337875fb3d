"""Reading a reply that used no tool: a diff, SEARCH/REPLACE blocks or whole functions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from repairer.patch.apply import FileDiff, parse_diff
from repairer.patch.patch import PatchError
from repairer.propose.model.apply_edits import (
    Edit,
    Move,
    Replace,
    Rewrite,
    fit,
    parse_block,
    resolve_path,
)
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
_UNNAMED = "(unnamed)"  # Stands in the header that a bare hunk needs in order to be parsed.
_LIST_ITEM = re.compile(r"^[*#]* ?\d+[.)]\s+(\S.*)", re.M)
_DATA_BLOCK = re.compile(r'^<(data-\w+) of="([^\n]*)">\n(.*?)^</\1>[ \t]*$', re.M | re.DOTALL)
# A jump within a function stays, and spoils it: there the listing had left lines out.
_JUMP = re.compile(r"^@@ line \d+ @@\n(?=\S|\s+(?:def |async def |@))", re.M)


@dataclass(frozen=True)
class Outdated:
    """The model's conclusion that the code is right and the test is not."""

    reason: str

    @property
    def why(self) -> str:
        return one_line(self.reason, 600)

    def stop(self) -> Stop:
        return Stop(
            StopReason.TEST_OUTDATED,
            f"The model holds that the test is out of date, not the code "
            f"({self.why.rstrip('.')}); update the test, or say what is wanted with --issue.",
        )


def read_reply(text: str, findings: Findings) -> Proposal | UnappliedEdit | Outdated | None:
    text = spoken(text) + "\n"
    prose = _DATA_BLOCK.sub("", _FENCE.sub("", text))
    try:
        edits = _search_blocks(text, findings) or _diffs(text, findings)
    except PatchError as error:
        return UnappliedEdit(text, _diagnosis(prose), f"Nothing was applied. {error}")
    if not edits and (outdated := _OUTDATED.search(prose)):
        return Outdated(outdated[1])
    text = _markers_as_fences(text)
    edits = edits or _functions(text, findings)
    if edits:
        return fit(edits, _diagnosis(prose), findings)
    if broken := [fence[4] for fence in _FENCE.finditer(text) if _is_broken_function(fence[4])]:
        critique = f"Nothing was applied. This is not valid Python:\n{shorten(broken[-1], 1500)}"
        return UnappliedEdit(broken[-1], _diagnosis(prose), critique)
    return None


def spoken(text: str) -> str:
    """A reply without its thinking."""
    return _THINKING.sub("", text.replace("\r\n", "\n"))


def read_list(text: str) -> list[str]:
    """The distinct items of a numbered list."""
    items = (one_line(item, 600) for item in _LIST_ITEM.findall(spoken(text)))
    return list({item.lower(): item for item in items}.values())


def _markers_as_fences(text: str) -> str:
    """Small models copy the prompt's markers round their code, within a fence or in its place."""
    text = _FENCE.sub(lambda fence: _DATA_BLOCK.sub(r"# \2\n\3", fence[0]), text)
    return _JUMP.sub("", _DATA_BLOCK.sub(r"```\n# \2\n\3```", text))


def _diagnosis(prose: str) -> str:
    before_edits = re.split(r"^\s*(?:<{5}|--- |diff --git )", prose, maxsplit=1, flags=re.M)[0]
    lines = (line.strip(" #*") for line in before_edits.splitlines())
    return next((line for line in lines if len(line.split()) > 1), "")


def _search_blocks(text: str, findings: Findings) -> list[Edit]:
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
    """A line that is only a path, or else the last of the project's files that the text names."""
    files = findings.evidence.files
    lines = [line for line in text.splitlines() if not re.fullmatch(r"\s*([`~]{3,}\w*)?\s*", line)]
    last = lines[-1].strip(" \t#*`:") if lines else ""
    if last in files or _PATH.fullmatch(last):
        return last
    named = (resolve_path(word, files) for word in reversed(_PATH.findall(" ".join(lines[-2:]))))
    return next((p for p in named if p in files and findings.evidence.editable(p)), "")


def _diffs(text: str, findings: Findings) -> list[Edit]:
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
    # From the bottom up, so that each hunk's line number still holds when its turn comes.
    for hunk in reversed(diff.hunks):
        old, new = (b"".join(lines).decode(errors="replace") for lines in (hunk.old, hunk.new))
        if old != new:
            yield Replace(path, old, new, hunk.line)


def _functions(text: str, findings: Findings) -> list[Edit]:
    """Replies also quote the faulty code and the test, which change nothing and are left out."""
    rewrites: dict[tuple[str, ...], Edit] = {}
    for fence in _FENCE.finditer(text):
        if block := parse_block(fence[4]):
            comment = re.match(r"\s*#.*", fence[4])
            above = f"{text[: fence.start()]}\n{fence[3].partition(' ')[2]}"
            path = (comment and _path_above(comment[0], findings)) or _path_above(above, findings)
            names = [function.qualname for function in block.functions]
            if not all(_is_test(function.node.name, findings) for function in block.functions):
                rewrite, key = Rewrite(path, block), (path, *names)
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
    result = fit([edit], "", findings)
    return isinstance(result, Proposal) and result.patch == findings.evidence.files.patch
