"""Finding the one place that an edit means, and rewriting it in the file's own indentation."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from repairer.python.source import Source, parse

_CONTEXT_LINES = 2
_MOST_PLACES = 4
_MOST_NEAR_LINES = 30


class EditError(Exception):
    """Why an edit cannot be applied, with the real lines that help to correct it."""

    def __init__(self, problem: str, lines: str = "", *, ambiguous: bool = False) -> None:
        super().__init__(problem)
        self.problem = problem
        self.lines = lines
        self.ambiguous = ambiguous
        self.edit = ""  # Filled in by whoever knows how it was written.


def replace_once(source: Source, old: str, new: str, line: int | None, literal: bool) -> str:
    """The file's new text. `line` is where a diff says that `old` starts.

    A `literal` edit comes from the tool, which promises to replace text exactly as given.
    """
    lines = [bare(text) for text in source.lines]
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    old_lines, new_lines = _without_common_blanks(_split(old), _split(new))
    text = "\n".join(lines) + "\n"
    starts = _starts(lines, old_lines)
    if literal and len(starts) > 1 and text.count(old) == 1:
        starts = []  # Its surrounding newlines tell the places apart.
    if line is not None and line - 1 in starts:
        starts = [line - 1]
    places = starts or [text.count("\n", 0, m.start()) for m in re.finditer(re.escape(old), text)]
    if len(places) > 1:
        shown = (excerpt(lines, start, start + len(old_lines)) for start in places[:_MOST_PLACES])
        problem = f"the text to replace occurs {len(places)} times; add lines that tell them apart"
        raise EditError(problem, "\n".join(shown), ambiguous=True)
    if not places:
        raise EditError("the text to replace is not in the file", _nearest(lines, old_lines))

    readings = []
    if starts:
        found = lines[starts[0] : starts[0] + len(old_lines)]
        if (indented := _reindented(old_lines, new_lines, found)) is not None:
            readings.append(splice(source, starts[0], starts[0] + len(found), indented))
    if text.count(old) == 1 and (not starts or (new_lines and old_lines != found)):
        verbatim = _replace_text(source, text, old, new)
        readings.insert(0 if literal else len(readings), verbatim)
    if not readings:
        here = excerpt(lines, places[0], places[0] + len(old_lines))
        raise EditError("the new lines' indentation cannot be worked out; give it in full", here)
    return next((text for text in readings if parse(text)), readings[0])


def splice(source: Source, start: int, stop: int, new_lines: Sequence[str]) -> str:
    """Lines that stay keep their bytes; new ones end as their neighbours do."""
    old = source.lines[start:stop]
    newline = next((_ending(line) for line in old if _ending(line)), source.newline)
    written = [line + newline for line in new_lines]
    for i, j, size in _same([bare(line) for line in old], new_lines):
        written[j : j + size] = old[i : i + size]
    lines = [*source.lines[:start], *written, *source.lines[stop:]]
    text = "".join(line if _ending(line) else line + newline for line in lines)
    unterminated = source.lines and not _ending(source.lines[-1])
    return text.removesuffix(_ending(text)) if unterminated else text


def bare(line: str) -> str:
    return line.rstrip("\r\n")


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def excerpt(lines: Sequence[str], start: int, stop: int) -> str:
    stop = min(stop, start + _MOST_NEAR_LINES)
    first = max(0, start - _CONTEXT_LINES)
    shown = (bare(line)[:400] for line in lines[first : stop + _CONTEXT_LINES])
    return "\n".join([f"@@ line {first + 1} @@", *shown])


def _ending(line: str) -> str:
    return "\r\n" if line.endswith("\r\n") else line[-1:] if line.endswith(("\r", "\n")) else ""


def _split(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _same(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int, int]]:
    matcher = SequenceMatcher(None, old, new, autojunk=False)
    return [(i, j, size) for i, j, size in matcher.get_matching_blocks() if size]


def _without_common_blanks(old: list[str], new: list[str]) -> tuple[list[str], list[str]]:
    for end in (0, -1):
        while old and new and not old[end].strip() and not new[end].strip():
            del old[end], new[end]
    return old, new


def _starts(lines: Sequence[str], old: Sequence[str]) -> list[int]:
    """Where whole lines match: with their indentation if any do, else without."""
    if not any(line.strip() for line in old):
        return []
    for trim in (str.rstrip, str.strip):
        have, want = [trim(line) for line in lines], [trim(line) for line in old]
        starts = [i for i, x in enumerate(have) if x == want[0] and have[i : i + len(want)] == want]
        if starts:
            return starts
    return []


def _replace_text(source: Source, text: str, old: str, new: str) -> str:
    position = text.index(old)
    end = position + len(old)
    head = text[text.rfind("\n", 0, position) + 1 : position]
    tail = text[end : text.find("\n", end) + 1]
    start = text.count("\n", 0, position)
    return splice(source, start, start + (old + tail).count("\n"), _split(head + new + tail))


def _reindented(old: Sequence[str], new: Sequence[str], found: Sequence[str]) -> list[str] | None:
    """`new`, moved as `old` must be moved to become `found`. None if that would be a guess."""
    pairs = {(indent_of(a), indent_of(b)) for a, b in zip(old, found, strict=True) if a.strip()}
    real_by_given = dict(pairs)
    old_first, found_first, new_first = (
        indent_of(next((line for line in lines if line.strip()), "")) for lines in (old, found, new)
    )
    if new_first == found_first != old_first:
        moved = list(new)  # Only the text to find had lost its indentation.
    elif len(real_by_given) < len(pairs):
        return _unflattened(old, new, found)
    else:
        moved = [_moved(line, real_by_given) for line in new]
    for i, j, size in _same(old, new):
        moved[j : j + size] = found[i : i + size]  # Their trailing spaces may have been dropped.
    return moved


def _moved(line: str, real_by_given: dict[str, str]) -> str:
    if not line.strip():
        return line
    given = indent_of(line)
    base = max(filter(given.startswith, real_by_given), key=len, default=None)
    if base is None:  # Further out than any line that was matched.
        base = min(real_by_given, key=len)
        real = real_by_given[base]
        if real == base:
            return line
        return real[: max(0, len(real) - len(base) + len(given))] + line[len(given) :]
    deeper = given[len(base) :]
    if "\t" in real_by_given[base] and "\t" not in base:
        deeper = deeper.replace("    ", "\t")
    return real_by_given[base] + deeper + line[len(given) :]


def _unflattened(old: Sequence[str], new: Sequence[str], found: Sequence[str]) -> list[str] | None:
    """With the nesting lost too, a line can only take the place of the one that it replaces."""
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


def _nearest(lines: Sequence[str], old: Sequence[str]) -> str:
    """Each of the edit's longest lines votes for the starts that its likenesses imply."""
    stripped = [line.strip()[:200] for line in lines]
    votes: dict[int, float] = {}
    for offset, wanted in sorted(enumerate(old), key=lambda pair: -len(pair[1].strip()))[:5]:
        matcher = SequenceMatcher(None, "", wanted.strip()[:200])
        words = set(re.findall(r"\w+", wanted))
        shared = [len(words.intersection(re.findall(r"\w+", line))) for line in stripped]
        # Comparing characters is slow, so only the lines with the most words in common get it.
        for index in sorted(range(len(lines)), key=lambda i: -shared[i])[:200]:
            matcher.set_seq1(stripped[index])
            start = max(0, index - offset)
            votes[start] = votes.get(start, 0) + matcher.ratio() ** 3
    if not votes:
        return ""
    start = max(votes, key=votes.__getitem__)
    return excerpt(lines, start, start + len(old))
