"""Rules that edit strings and regular expressions."""

import ast
import re
from collections.abc import Iterator

from repairer.propose.templates import inference
from repairer.propose.templates.ingredients import likeness
from repairer.propose.templates.rewriting import Edit, Span, expression
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.site import Site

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

_LITERAL = re.compile(
    r"""\#.*|(?P<prefix>[a-zA-Z]{0,2})(?P<quote>'''|\"\"\"|'|")(?P<body>(?:\\[\s\S]|[^\\])*?)(?P=quote)"""
)
_MOST_STRINGS = 25
_TEXTS = (ast.Constant, ast.JoinedStr)
_FORMATS = (("%s", "%r"), ("%r", "%s"), ("%d", "%s"), ("{}", "{!r}"), ("!r}", "}"), ("%d", "%02d"))


# Small edits to the text of a regular expression.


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


# Small edits to strings and to regular expressions.


class _Piece:
    """The text between one pair of quotes. A string may be written as several."""

    def __init__(self, site: Site, node: ast.expr, found: re.Match[str]) -> None:
        self.site, self.node = site, node
        self.body = found["body"]
        self.quote = found["quote"]
        self.raw = "r" in found["prefix"].lower()
        self.formatted = "f" in found["prefix"].lower()
        self.is_bytes = "b" in found["prefix"].lower()
        self.start = site.code.span(node)[0] + found.start("body")

    def written(self, text: str) -> str:
        """The text as it is spelt between these quotes."""
        if self.raw:
            return text
        spelt = "".join(c if c.isprintable() and c != "\\" else repr(c)[1:-1] for c in text)
        return spelt.replace(self.quote[0], f"\\{self.quote[0]}")

    def edit(self, start: int, stop: int, text: str, weight: float) -> Edit | None:
        body = f"{self.body[:start]}{text}{self.body[stop:]}"
        prefix = "r" * self.raw + "f" * self.formatted + "b" * self.is_bytes
        literal = expression(f"{prefix}{self.quote}{body}{self.quote}")
        if (
            body == self.body
            or not isinstance(literal, _TEXTS)
            or self.site.code.f_string(self.node)
        ):
            return None
        span = Span(self.start + start, self.start + stop, text)
        before, after = self.body[max(0, start - 12) : start], self.body[stop : stop + 12]
        return Edit(
            (span,), weight, f"`{before}{self.body[start:stop]}{after}` → `{before}{text}{after}`"
        )


def _pieces(site: Site, node: ast.expr) -> Iterator[_Piece]:
    if site.types(node) & inference.TEXT and not isinstance(site.parent(node), ast.Expr):
        found = _LITERAL.finditer(site.text(node))
        yield from (_Piece(site, node, each) for each in found if each["quote"])


@rule(_TEXTS, prior=0.25, precision=0.7)
def expected_text(site: Site, node: ast.expr) -> Edits:
    """The change that turns the text that a test got into the text that it expects."""
    for piece in _pieces(site, node):
        for before, old, new, after in site.clues.rewrites:
            b, o, n, a = map(piece.written, (before, old, new, after))
            for left, right, weight in (
                (b, a, 1),
                (b, "", 0.4),
                ("", a, 0.4),
                (b[-1:], "", 0.1),
                ("", a[:1], 0.1),
                ("", "", 0.3),
            ):
                for found in list(re.finditer(re.escape(left + o + right), piece.body))[:3]:
                    if found[0]:
                        start = found.start() + len(left)
                        yield piece.edit(start, start + len(o), n, weight)
            if not old and len(new) <= 12:
                yield from (piece.edit(at, at, n, 0.04) for at in (0, len(piece.body)))


@rule(ast.Constant, prior=0.06, precision=0.65)
def other_string(site: Site, node: ast.Constant) -> Edits:
    """A key, a name or a separator that the file or the test uses."""
    old = node.value
    if not isinstance(old, str | bytes) or len(old) > 40 or not site.is_value(node):
        return
    in_function = {n.value for n in site.scope.nodes if isinstance(n, ast.Constant)}
    weights = {}
    for value in dict.fromkeys(
        [*site.clues.literals, *(c.value for c in site.code.every(ast.Constant))]
    ):
        if (
            type(value) is type(old)
            and isinstance(value, str | bytes)
            and value != old
            and len(value) <= 40
        ) and (value.isalnum() == old.isalnum() or value[:1].isalpha() == old[:1].isalpha()):
            near = 0.1 if value in in_function or value in site.clues.literals else 0.02
            weights[value] = near * (
                1 + 8 * likeness(str(value), str(old)) if near > 0.02 or value[:2] == old[:2] else 1
            )
    if isinstance(old, str):
        weights |= dict.fromkeys((old.lower(), old.upper(), old.strip(), ""), 0.04)
        weights |= dict.fromkeys((f"{old} ", f"{old}\n", f" {old}"), 0.02)
    for value in sorted(weights, key=lambda value: -weights[value])[:_MOST_STRINGS]:
        if value != old:
            yield site.replace(node, site.code.literal(value), weights[value])


@rule(_TEXTS, prior=0.04, precision=0.75)
def string_format(site: Site, node: ast.expr) -> Edits:
    """A missing `f` or `r` prefix, or another conversion."""
    for piece in _pieces(site, node):
        opening = piece.start - len(piece.quote)
        plain = not (piece.raw or piece.formatted or piece.is_bytes or site.code.f_string(node))
        if plain and not site.code.source.text[opening - 1].isalpha():
            fields = re.findall(r"\{(\w+)", piece.body)
            if (
                fields
                and all(name in site.variables(node) or site.knows(name) for name in fields)
                and expression(f"f{piece.quote}{piece.body}{piece.quote}")
            ):
                yield Edit((Span(opening, opening, "f"),), 2, "make it an f-string")
            if "\\b" in piece.body:
                yield Edit((Span(opening, opening, "r"),), 2, "make it a raw string")
        for old, new in _FORMATS:
            for found in re.finditer(re.escape(old), piece.body):
                yield piece.edit(*found.span(), new, 0.15)
        for found in re.finditer(r"\{[\w.]+(?=\})", piece.body):
            yield piece.edit(found.end(), found.end(), "!r", 0.1)
        for found in re.finditer(r"(?<=\.)\d(?=[fge%])", piece.body):
            for digits in (int(found[0]) + 1, abs(int(found[0]) - 1)):
                yield piece.edit(*found.span(), str(digits), 0.2)


@rule(_TEXTS, prior=0.2, precision=0.6)
def pattern(site: Site, node: ast.expr) -> Edits:
    """A regular expression's repeats, anchors, classes and escapes."""
    calls = (each for each in site.code.ancestors(node) if isinstance(each, ast.Call))
    given_to_re = any(
        inference.dotted(call.func).startswith("re.") and call.args[:1] == [node] for call in calls
    )
    inputs = "".join(value for value in site.clues.literals if isinstance(value, str))
    pieces = list(_pieces(site, node))
    for piece in pieces:
        if given_to_re or is_pattern(piece.body, piece.raw):
            for start, stop, text, weight in pattern_edits(piece.body, inputs):
                spelt = text if piece.raw or "\\" not in text else text.replace("\\", "\\\\")
                yield piece.edit(start, stop, spelt, weight)


@rule(ast.Call, prior=0.03, precision=0.65)
def character_set(site: Site, node: ast.Call) -> Edits:
    """The characters that are stripped or split at, or another prefix that is accepted."""
    name = inference.callee_name(node)
    if not name.endswith(("strip", "split", "swith")) or not isinstance(node.func, ast.Attribute):
        return
    inputs = [value for value in site.clues.literals if isinstance(value, str)]
    marks = [c for c in dict.fromkeys(" \n" + "".join(inputs)) if not c.isalnum()][:8]
    if not node.args and not node.keywords:
        for characters in (*marks, " \t", "\r\n"):
            yield site.replace(
                node, f"{site.text(node.func)}({site.code.literal(characters)})", 0.1
            )
    elif node.args and isinstance(old := getattr(first := node.args[0], "value", None), str):
        for mark in (mark for mark in (*marks, "\t", "\r") if mark not in old):
            if name.endswith("strip"):
                yield site.replace(first, site.code.literal(old + mark), 0.1)
            elif name.endswith("swith"):
                yield site.replace(first, f"({site.text(first)}, {site.code.literal(mark)})", 0.05)
                yield site.replace(first, site.code.literal(old + mark), 0.05)
