"""Finds the one place that a search-and-replace edit means, and keeps the file's indentation."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from repairer.patch.apply import LineIndex, nearest_start
from repairer.propose.model.edits import EditError, Replace
from repairer.python.source import (
    Source,
    parse,
)

_CONTEXT_LINES = 2
MAX_PLACES = 4  # Of those that an ambiguous edit may mean, to show to the model.
_MAX_EXCERPT_LINES = 30


def replace_once(source: Source, edit: Replace) -> str:
    """Return the file's text after the edit.

    If the edit can be read both as whole lines and as plain text, prefer a result that parses.
    """
    lines = [without_ending(text) for text in source.lines]
    old, new = edit.old.replace("\r\n", "\n"), edit.new.replace("\r\n", "\n")
    old_lines, new_lines = _without_common_blanks(_split_lines(old), _split_lines(new))
    text = "\n".join(lines) + "\n"
    starts = _find_lines(lines, old_lines)
    if edit.literal and len(starts) > 1 and text.count(old) == 1:
        starts = []  # Its surrounding newlines tell the places apart.
    if edit.line is not None and edit.line - 1 in starts:
        starts = [edit.line - 1]
    places = starts or [text.count("\n", 0, m.start()) for m in re.finditer(re.escape(old), text)]
    if len(places) > 1:
        # The model sees only parts of the file, so it cannot know of the other places.
        if len(seen := _positions_shown(text, old, edit.shown)) == 1:
            return _replace_text(source, text, old, new, seen[0])
        shown = (
            quoted_lines(lines, start, start + len(old_lines)) for start in places[:MAX_PLACES]
        )
        problem = f"the text to replace occurs {len(places)} times; add lines that tell them apart"
        raise EditError(problem, "\n".join(shown), ambiguous=True)
    if not places:
        raise EditError(
            "the text to replace is not in the file", _nearest_excerpt(lines, old_lines)
        )

    results = []
    if starts:
        found = lines[starts[0] : starts[0] + len(old_lines)]
        if (indented := _reindent(old_lines, new_lines, found)) is not None:
            results.append(splice(source, starts[0], starts[0] + len(found), indented))
    if text.count(old) == 1 and (not starts or (new_lines and old_lines != found)):
        verbatim = _replace_text(source, text, old, new, text.index(old))
        if edit.literal:
            results.insert(0, verbatim)
        else:
            results.append(verbatim)
    if not results:
        here = quoted_lines(lines, places[0], places[0] + len(old_lines))
        raise EditError("the new lines' indentation cannot be worked out; give it in full", here)
    return next((result for result in results if parse(result)), results[0])


def splice(source: Source, start: int, stop: int, new_lines: Sequence[str]) -> str:
    """Return the file's text with some lines replaced.

    Unchanged lines keep their bytes, and new lines get the line ending of their neighbours.
    """
    old = source.lines[start:stop]
    newline = next((_ending(line) for line in old if _ending(line)), source.newline)
    written = [line + newline for line in new_lines]
    for i, j, size in _matching_blocks([without_ending(line) for line in old], new_lines):
        written[j : j + size] = old[i : i + size]
    lines = [*source.lines[:start], *written, *source.lines[stop:]]
    text = "".join(line if _ending(line) else line + newline for line in lines)
    unterminated = source.lines and not _ending(source.lines[-1])
    return text.removesuffix(_ending(text)) if unterminated else text


def without_ending(line: str) -> str:
    return line.rstrip("\r\n")


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def quoted_lines(lines: Sequence[str], start: int, stop: int) -> str:
    """Return the lines from `start` to `stop` with some context, as a listing."""
    stop = min(stop, start + _MAX_EXCERPT_LINES)
    first = max(0, start - _CONTEXT_LINES)
    shown = (without_ending(line)[:400] for line in lines[first : stop + _CONTEXT_LINES])
    return "\n".join([f"@@ line {first + 1} @@", *shown])


def _ending(line: str) -> str:
    for ending in ("\r\n", "\r", "\n"):
        if line.endswith(ending):
            return ending
    return ""


def _split_lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _matching_blocks(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int, int]]:
    matcher = SequenceMatcher(None, old, new, autojunk=False)
    return [(i, j, size) for i, j, size in matcher.get_matching_blocks() if size]


def _without_common_blanks(old: list[str], new: list[str]) -> tuple[list[str], list[str]]:
    """Remove the leading and trailing blank lines that both sides have."""
    for end in (0, -1):
        while old and new and not old[end].strip() and not new[end].strip():
            del old[end], new[end]
    return old, new


def _find_lines(lines: Sequence[str], old: Sequence[str]) -> list[int]:
    """Return where whole lines match: with their indentation if possible, or else without."""
    if not any(line.strip() for line in old):
        return []
    for trim in (str.rstrip, str.strip):
        if starts := LineIndex(lines, trim).starts(old):
            return starts
    return []


def _positions_shown(text: str, old: str, shown: str) -> list[int]:
    """Return the positions of `old` whose lines are in `shown`, with the line above or below."""
    lines = text.split("\n")
    positions = []
    for match in re.finditer(re.escape(old), text):
        first = text.count("\n", 0, match.start())
        last = text.count("\n", 0, match.end() - 1)
        windows = (lines[max(first - 1, 0) : last + 1], lines[first : last + 2])
        if any("\n".join(["", *window, ""]) in shown for window in windows):
            positions.append(match.start())
    return positions


def _replace_text(source: Source, text: str, old: str, new: str, position: int) -> str:
    """Return the file's text with `old` replaced exactly. It may start or end within a line."""
    end = position + len(old)
    head = text[text.rfind("\n", 0, position) + 1 : position]
    tail = text[end : text.find("\n", end) + 1]
    start = text.count("\n", 0, position)
    return splice(source, start, start + (old + tail).count("\n"), _split_lines(head + new + tail))


def _reindent(old: Sequence[str], new: Sequence[str], found: Sequence[str]) -> list[str] | None:
    """Indent `new` in the way that turns `old` into `found`. Return None if that is a guess."""
    pairs = {(indent_of(a), indent_of(b)) for a, b in zip(old, found, strict=True) if a.strip()}
    real_by_given = dict(pairs)
    if _first_indent(new) == _first_indent(found) != _first_indent(old):
        moved = list(new)  # Only the text to find had lost its indentation.
    elif len(real_by_given) < len(pairs):
        return _restore_nesting(old, new, found)
    else:
        moved = [_reindent_line(line, real_by_given) for line in new]
    for i, j, size in _matching_blocks(old, new):
        moved[j : j + size] = found[i : i + size]  # Their trailing spaces may have been dropped.
    return moved


def _first_indent(lines: Sequence[str]) -> str:
    return indent_of(next((line for line in lines if line.strip()), ""))


def _reindent_line(line: str, real_by_given: dict[str, str]) -> str:
    if not line.strip():
        return line
    given = indent_of(line)
    base = max(filter(given.startswith, real_by_given), key=len, default=None)
    if base is None:  # It is indented less than any line that was matched.
        base = min(real_by_given, key=len)
        real = real_by_given[base]
        if real == base:
            return line
        return real[: max(0, len(real) - len(base) + len(given))] + line[len(given) :]
    deeper = given[len(base) :]
    if "\t" in real_by_given[base] and "\t" not in base:
        deeper = deeper.replace("    ", "\t")
    return real_by_given[base] + deeper + line[len(given) :]


def _restore_nesting(
    old: Sequence[str], new: Sequence[str], found: Sequence[str]
) -> list[str] | None:
    """Indent each line of a flattened edit like the line that it replaces.

    Return None if the edit adds lines, since their indentation is unknown.
    """
    lines: list[str] = []
    matcher = SequenceMatcher(None, [x.strip() for x in old], [x.strip() for x in new], False)
    for tag, i, i_end, j, j_end in matcher.get_opcodes():
        if tag == "equal":
            lines += found[i:i_end]
        elif i_end - i == j_end - j:
            pairs = zip(found[i:i_end], new[j:j_end], strict=True)
            lines += [indent_of(real) + line.strip() for real, line in pairs]
        elif tag != "delete":
            return None
    return lines


def _nearest_excerpt(lines: Sequence[str], old: Sequence[str]) -> str:
    """Return the part of the file that most resembles `old`."""
    if not lines or not old:
        return ""
    start = nearest_start(
        [line.encode(errors="replace") for line in lines],
        [line.encode(errors="replace") for line in old],
    )
    return quoted_lines(lines, start, start + len(old))
