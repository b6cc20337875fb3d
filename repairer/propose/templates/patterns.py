"""Small edits to the text of a regular expression."""

import re
from collections.abc import Iterator

PatternEdit = tuple[int, int, str, float]
"""Start, stop, new text and weight."""

_TOKEN = re.compile(
    r"(?P<set>\[\^?\]?(?:\\.|[^\]\\])*\])"
    r"|(?P<repeat>(?:[*+?]|\{\d*,?\d*\})\??)"
    r"|(?P<open>\((?:\?(?:P<\w+>|<?[=!]|[a-zA-Z]*:?))?)"
    r"|(?P<atom>\\\\?.|.)",
    re.DOTALL,
)
_SIGNS = re.compile(r"\\[dswbDSW.]|\[\^?\w-\w|\(\?|[\])][*+?]|\.[*+]|^\^|\$$")
_REPEATS = {"*": ("+", "*?", "?"), "+": ("*", "+?", ""), "?": ("*", "", "+")}
_ATOMS = {
    "$": (r"\Z", "", r"\s*$"),
    "^": ("", r"^\s*"),
    r"\Z": ("$",),
    r"\b": ("",),
    ".": (r"\.", r"[\s\S]"),
    " ": (r"\s", r"[ \t]", r"\s+", r"\s*"),
    r"\s": (r"[ \t]", " "),
    r"\d": (r"\w", "[0-9]", r"[\d.]"),
    r"\w": (r"[\w-]", r"[\w.]", r"\S", "[a-zA-Z]"),
    r"\S": (r"\w", "."),
    r"\n": (r"\r?\n",),
}
_MOST_CHARACTERS = 10


def is_pattern(text: str, raw: bool) -> bool:
    return len(_SIGNS.findall(text)) >= (1 if raw else 2)


def pattern_edits(pattern: str, inputs: str) -> Iterator[PatternEdit]:
    """`inputs` is text from the failing tests, which the pattern may have to match."""
    marks = [c for c in dict.fromkeys(inputs) if not c.isalnum() and c.isprintable()]
    tokens = list(_TOKEN.finditer(pattern))
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        start, stop = token.span()
        text = token[0].replace("\\\\", "\\")  # As a string that is not raw spells an escape.
        if token["repeat"]:
            yield from ((start, stop, new, 0.3) for new in _other_repeats(text))
        elif token["set"]:
            yield from _set_edits(token, marks[:_MOST_CHARACTERS])
        elif token["atom"]:
            yield from ((start, stop, new, 0.2) for new in _ATOMS.get(text, ()))
        elif text in ("(", "(?:"):
            yield start, stop, "(?:" if text == "(" else "(", 0.05
        repeatable = token["set"] or text == ")" or (token["atom"] and text not in "^$|")
        if repeatable and text not in (r"\b", r"\Z") and not (following and following["repeat"]):
            share = 0.01 if text.isalnum() else 0.1
            yield from (
                (stop, stop, new, share * w) for new, w in (("?", 1), ("+", 0.7), ("*", 0.5))
            )
        if text in (r"\d", "[0-9]"):
            yield from ((start, start, sign, 0.1) for sign in ("-?", "[-+]?"))
    if not pattern.startswith(("^", "(?")):
        yield from ((0, 0, anchor, 0.15) for anchor in ("^", r"\b"))
    if not pattern.endswith(("$", r"\Z")):
        yield from ((len(pattern), len(pattern), anchor, 0.2) for anchor in ("$", r"\b"))


def _other_repeats(repeat: str) -> Iterator[str]:
    if len(repeat) > 1 and repeat.endswith("?"):
        yield repeat[:-1]
    yield from (new + repeat[1:] * (len(new) == 1) for new in _REPEATS.get(repeat[0], ()))
    for number in re.finditer(r"\d+", repeat):
        for value in (int(number[0]) + 1, int(number[0]) - 1):
            if value >= 0:
                yield f"{repeat[: number.start()]}{value}{repeat[number.end() :]}"
    if exact := re.fullmatch(r"\{(\d+)\}", repeat):
        yield from (f"{{1,{exact[1]}}}", f"{{{exact[1]},}}")
    if repeat.startswith("{"):
        yield "+"


def _set_edits(token: re.Match[str], marks: list[str]) -> Iterator[PatternEdit]:
    text, (start, stop) = token[0], token.span()
    end = stop - 1 - (text.endswith("-]") and not text.endswith(r"\-]"))
    additions = [(f"\\{c}" if c in "]\\[^" else c, 0.15) for c in marks if c not in text]
    additions += [
        (each, 0.05) for each in ("A-Z", "a-z", "0-9", "_", r"\s", r"\n", r"\w") if each not in text
    ]
    if "a-f" in text and "A-F" not in text:
        additions.append(("A-F", 0.3))
    yield from ((end, end, new, weight) for new, weight in additions)
    members = list(re.finditer(r"\\.|[^\\]-[^\\\]]|.", text[1:-1].removeprefix("^")))
    offset = start + 1 + text.startswith("[^")
    for member in members if members[1:] else ():
        yield offset + member.start(), offset + member.end(), "", 0.05
