"""Turning what someone typed into a setting's value, or saying what is allowed."""

import math
import re
import shlex
from collections.abc import Iterable
from difflib import get_close_matches

import msgspec
from msgspec import inspect

from repairer.settings.describe import SettingInfo
from repairer.stops import bad_input
from repairer.text import shorten

_TRUTH_BY_WORD = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}
_INTEGER = re.compile(r"[+-]?[0-9][0-9_]*")


def parse_value(setting: SettingInfo, raw: object, source: str) -> object:
    """`source` names where `raw` was written, such as `--jobs` or `REPAIRER_JOBS`."""
    try:
        return msgspec.convert(_typed(raw, setting.shape, setting.repeat), setting.annotation)
    except (ValueError, OverflowError, msgspec.ValidationError) as error:
        typed = raw[0] if isinstance(raw, tuple) and len(raw) == 1 else raw
        shown = shorten(repr(typed) if isinstance(typed, str) else str(typed), 80)
        raise bad_input(f"{source} is {shown}, but must be {_allowed(setting.shape)}.") from error


def split_words(text: str, source: str) -> list[str]:
    """Several values of a repeatable setting in one string, quoted as in a shell."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise bad_input(
            f"{source} is {shorten(repr(text), 80)}, which has an open quote or ends in a "
            "backslash; quote it as in a shell."
        ) from error


def suggestion(word: str, known: Iterable[str]) -> str | None:
    return next(iter(get_close_matches(word, list(known), n=1, cutoff=0.75)), None)


def _typed(raw: object, shape: inspect.Type, repeat: bool = False) -> object:
    if isinstance(shape, inspect.VarTupleType):
        items = list(raw) if isinstance(raw, list | tuple) else [raw]
        if not repeat:
            items = [part for item in items for part in _comma_separated(item)]
        return [_typed(item, shape.item_type) for item in items]
    if isinstance(raw, str):
        raw = _from_text(raw, shape)
    if isinstance(raw, float):
        if not math.isfinite(raw):
            raise ValueError
        if isinstance(shape, inspect.IntType) and raw.is_integer():
            return int(raw)
    return raw


def _comma_separated(item: object) -> list[object]:
    if not isinstance(item, str):
        return [item]
    return list(dict.fromkeys(part.strip() for part in item.split(",") if part.strip()))


def _from_text(text: str, shape: inspect.Type) -> object:
    if "\0" in text:
        raise ValueError  # No program could be given it.
    word = text.strip().lower()
    match shape:
        case inspect.BoolType():
            return _TRUTH_BY_WORD.get(word, text)
        case inspect.IntType() | inspect.FloatType():
            return int(word) if _INTEGER.fullmatch(word) else float(word)
        case inspect.LiteralType():
            return text if text in shape.values else word.replace("_", "-")
    return text


def _allowed(shape: inspect.Type) -> str:
    match shape:
        case inspect.BoolType():
            return "true or false"
        case inspect.IntType():
            return f"a whole number{_bounds(shape)}"
        case inspect.FloatType():
            return f"a number{_bounds(shape)}"
        case inspect.LiteralType():
            return f"one of {', '.join(map(str, shape.values))}"
        case inspect.VarTupleType():
            size = "one or more values" if shape.min_length else "a list of values"
            return f"{size}, each {_allowed(shape.item_type)}"
    return "text"


def _bounds(shape: inspect.IntType | inspect.FloatType) -> str:
    bounds = {"above": shape.gt, "at least": shape.ge, "below": shape.lt, "at most": shape.le}
    stated = [f"{words} {bound:,.12g}" for words, bound in bounds.items() if bound is not None]
    return f", {' and '.join(stated)}" if stated else ""
