"""Chooses the new expected text where a test checks only a part of the actual one."""

import re
from difflib import SequenceMatcher

from repairer.expectations.assertions import Relation
from repairer.expectations.strings import CannotUpdate, tokens_of

_MIN_SIMILARITY = 0.5
_MAX_WHOLE_CHARS = 300  # A longer text is never expected whole in place of an excerpt.
_MAX_SEARCHED_TOKENS = 20_000
_SPECIAL_CHARACTER = re.compile(r"[\\^$*+?{}\[\]|().]")


def new_excerpt(old: str, actual: str, relation: Relation) -> str:
    """Return what takes the place of `old`, a part of or a pattern for the earlier actual text.

    Raises CannotUpdate if nothing does.
    """
    if relation is Relation.MATCHES:
        return _new_pattern(old, actual)
    return _closest_part(
        old, actual, relation is Relation.STARTS_WITH, relation is Relation.ENDS_WITH
    )


def unescape(pattern: str) -> str:
    """Return the text that a pattern without wildcards matches."""
    return re.sub(r"\\(\W)", r"\1", pattern).replace(r"\n", "\n")


def _new_pattern(old: str, actual: str) -> str:
    """Return a pattern for the closest part of the text, with the old pattern's anchors."""
    parts = re.fullmatch(r"(\^?)(.*?)((?<!\\)\$|)", old, re.DOTALL)
    assert parts
    start, body, end = parts.groups()
    text = unescape(body)
    excerpt = _closest_part(text, actual, bool(start), bool(end))
    if body == re.escape(text) and " " in text:
        return f"{start}{re.escape(excerpt)}{end}"
    # Most people leave a full stop unescaped, and then so does the update.
    kept = "" if r"\." in body else "."
    escaped = _SPECIAL_CHARACTER.sub(lambda m: m[0] if m[0] == kept else f"\\{m[0]}", excerpt)
    return f"{start}{escaped}{end}"


def _closest_part(old: str, actual: str, from_start: bool, to_end: bool) -> str:
    """Return the part of the text that is most like `old`, or else all of a short text."""
    wanted, tokens = tokens_of(old), tokens_of(actual)
    if len(tokens) > _MAX_SEARCHED_TOKENS:
        raise CannotUpdate
    start, stop = _aligned_range(wanted, tokens)
    if "\n" not in old:
        start, stop = _within_one_line(tokens, start, stop, wanted)
    part = "".join(tokens[0 if from_start else start : len(tokens) if to_end else stop])
    if old == old.strip() and not (from_start or to_end):
        part = part.strip()
    is_similar = SequenceMatcher(None, old, part, autojunk=False).ratio() >= _MIN_SIMILARITY
    # A mere part of the old excerpt would check less than before.
    if is_similar and part not in old:
        return part
    if not actual.strip() or len(actual) > _MAX_WHOLE_CHARS:
        raise CannotUpdate
    return actual if from_start or to_end else actual.strip()


def _aligned_range(wanted: list[str], tokens: list[str]) -> tuple[int, int]:
    """Return the range of `tokens` that corresponds to `wanted`, around their longest match."""
    anchor = SequenceMatcher(str.isspace, wanted, tokens, autojunk=False).find_longest_match()
    offset = max(anchor.b - anchor.a - len(wanted), 0)
    nearby = tokens[offset : anchor.b + 2 * len(wanted)]
    blocks = SequenceMatcher(str.isspace, wanted, nearby, autojunk=False).get_matching_blocks()
    blocks = [b for b in blocks if re.search(r"\w", "".join(wanted[b.a : b.a + b.size]))]
    if not blocks:
        return 0, 0
    first, last = blocks[0], blocks[-1]
    start = offset + first.b - first.a
    stop = offset + last.b + len(wanted) - last.a
    return max(start, 0), min(stop, len(tokens))


def _within_one_line(
    tokens: list[str], start: int, stop: int, wanted: list[str]
) -> tuple[int, int]:
    """Narrow a range to the one of its lines that shares most with `wanted`."""
    breaks = [index for index in range(start, stop) if tokens[index] == "\n"]
    lines = zip([start, *(index + 1 for index in breaks)], [*breaks, stop], strict=True)
    return max(lines, key=lambda line: sum(len(t) for t in tokens[slice(*line)] if t in wanted))
