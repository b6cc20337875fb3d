"""Rules that edit strings and regular expressions."""

import ast
import re
from collections.abc import Iterator

from repairer.propose.templates import inference
from repairer.propose.templates.ingredients import name_similarity
from repairer.propose.templates.rewriting import Edit, Span, expression
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.site import Site

_RegexEdit = tuple[int, int, str, float]
"""A change to a regular expression's text: start, stop, new text and weight."""

_REGEX_TOKEN = re.compile(
    r"(?P<set>\[\^?\]?(?:\\.|[^\]\\])*\])"
    r"|(?P<repeat>(?:[*+?]|\{\d*,?\d*\})\??)"
    r"|(?P<open>\((?:\?(?:P<\w+>|<?[=!]|[a-zA-Z]*:?))?)"
    r"|(?P<atom>\\\\?.|.)",
    re.DOTALL,
)
_REGEX_SIGNS = re.compile(r"\\[dswbDSW.]|\[\^?\w-\w|\(\?|[\])][*+?]|\.[*+]|^\^|\$$")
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
_MAX_CHARACTERS = 10

_LITERAL = re.compile(
    r"""\#.*|(?P<prefix>[a-zA-Z]{0,2})(?P<quote>'''|\"\"\"|'|")(?P<body>(?:\\[\s\S]|[^\\])*?)(?P=quote)"""
)
_MAX_STRINGS = 25
_TEXTS = (ast.Constant, ast.JoinedStr)
_FORMATS = (("%s", "%r"), ("%r", "%s"), ("%d", "%s"), ("{}", "{!r}"), ("!r}", "}"), ("%d", "%02d"))


def _looks_like_regex(text: str, raw: bool) -> bool:
    return len(_REGEX_SIGNS.findall(text)) >= (1 if raw else 2)


def _regex_edits(pattern: str, inputs: str) -> Iterator[_RegexEdit]:
    """Yield small changes to a regular expression.

    `inputs` is text from the failing tests, which the pattern may have to match.
    """
    punctuation = [c for c in dict.fromkeys(inputs) if not c.isalnum() and c.isprintable()]
    tokens = list(_REGEX_TOKEN.finditer(pattern))
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        start, stop = token.span()
        text = token[0].replace("\\\\", "\\")  # A string that is not raw doubles its backslashes.
        if token["repeat"]:
            yield from ((start, stop, new, 0.3) for new in _other_repeats(text))
        elif token["set"]:
            yield from _set_edits(token, punctuation[:_MAX_CHARACTERS])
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
    for new in _REPEATS.get(repeat[0], ()):
        yield new + repeat[1:] if len(new) == 1 else new  # Keep a lazy `?` where it still fits.
    for number in re.finditer(r"\d+", repeat):
        for value in (int(number[0]) + 1, int(number[0]) - 1):
            if value >= 0:
                yield f"{repeat[: number.start()]}{value}{repeat[number.end() :]}"
    if exact := re.fullmatch(r"\{(\d+)\}", repeat):
        yield from (f"{{1,{exact[1]}}}", f"{{{exact[1]},}}")
    if repeat.startswith("{"):
        yield "+"


def _set_edits(token: re.Match[str], punctuation: list[str]) -> Iterator[_RegexEdit]:
    """Yield edits that add a member to a character class such as `[a-z]`, or remove one."""
    text, (start, stop) = token[0], token.span()
    end = stop - 1
    if text.endswith("-]") and not text.endswith(r"\-]"):
        end -= 1  # A literal hyphen must stay last.
    additions = [(f"\\{c}" if c in "]\\[^" else c, 0.15) for c in punctuation if c not in text]
    additions += [
        (each, 0.05) for each in ("A-Z", "a-z", "0-9", "_", r"\s", r"\n", r"\w") if each not in text
    ]
    if "a-f" in text and "A-F" not in text:
        additions.append(("A-F", 0.3))
    yield from ((end, end, new, weight) for new, weight in additions)
    members = list(re.finditer(r"\\.|[^\\]-[^\\\]]|.", text[1:-1].removeprefix("^")))
    if len(members) < 2:
        return
    offset = start + (2 if text.startswith("[^") else 1)
    for member in members:
        yield offset + member.start(), offset + member.end(), "", 0.05


class _Piece:
    """The text between one pair of quotes. Implicit concatenation gives a string several."""

    def __init__(self, site: Site, node: ast.expr, found: re.Match[str]) -> None:
        self.site = site
        self.node = node
        self.prefix = "".join(letter for letter in "rfb" if letter in found["prefix"].lower())
        self.body = found["body"]
        self.quote = found["quote"]
        self.raw = "r" in self.prefix
        self.start = site.code.span(node)[0] + found.start("body")

    def escape(self, text: str) -> str:
        """Return the text as it must be written between these quotes."""
        if self.raw:
            return text
        escaped = "".join(c if c.isprintable() and c != "\\" else repr(c)[1:-1] for c in text)
        return escaped.replace(self.quote[0], f"\\{self.quote[0]}")

    def edit(self, start: int, stop: int, text: str, weight: float) -> Edit | None:
        """Return an edit to `body[start:stop]`; None if it changes nothing or breaks the string."""
        body = f"{self.body[:start]}{text}{self.body[stop:]}"
        literal = expression(f"{self.prefix}{self.quote}{body}{self.quote}")
        if (
            body == self.body
            or not isinstance(literal, _TEXTS)
            or self.site.code.enclosing_f_string(self.node)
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


@rule(_TEXTS, frequency=0.25, precision=0.7)
def expected_text(site: Site, node: ast.expr) -> Edits:
    """Apply the difference between a test's actual and expected text: `"Hi {}"` → `"Hi, {}"`."""
    for piece in _pieces(site, node):
        for change in site.clues.text_changes:
            before, old, new, after = map(piece.escape, change)
            # The more of the surrounding text matches, the likelier this is the place.
            for left, right, weight in (
                (before, after, 1),
                (before, "", 0.4),
                ("", after, 0.4),
                (before[-1:], "", 0.1),
                ("", after[:1], 0.1),
                ("", "", 0.3),
            ):
                for found in list(re.finditer(re.escape(left + old + right), piece.body))[:3]:
                    if found[0]:
                        start = found.start() + len(left)
                        yield piece.edit(start, start + len(old), new, weight)
            _, removed, added, _ = change
            if not removed and len(added) <= 12:
                yield from (piece.edit(at, at, new, 0.04) for at in (0, len(piece.body)))


@rule(ast.Constant, frequency=0.06, precision=0.65)
def other_string(site: Site, node: ast.Constant) -> Edits:
    """Use another key, name or separator from the file or the test: `d["low"]` → `d["high"]`."""
    old = node.value
    if not isinstance(old, str | bytes) or len(old) > 40 or not site.is_value(node):
        return
    in_function = {n.value for n in site.scope.nodes if isinstance(n, ast.Constant)}
    weights = {}
    in_file = [constant.value for constant in site.code.find_all(ast.Constant)]
    for value in dict.fromkeys([*site.clues.literals, *in_file]):
        if not isinstance(value, str | bytes) or type(value) is not type(old):
            continue
        same_form = value.isalnum() == old.isalnum() or value[:1].isalpha() == old[:1].isalpha()
        if value == old or len(value) > 40 or not same_form:
            continue
        is_near = value in in_function or value in site.clues.literals
        weights[value] = 0.1 if is_near else 0.02
        if is_near or value[:2] == old[:2]:
            weights[value] *= 1 + 8 * name_similarity(str(value), str(old))
    if isinstance(old, str):
        weights |= dict.fromkeys((old.lower(), old.upper(), old.strip(), ""), 0.04)
        weights |= dict.fromkeys((f"{old} ", f"{old}\n", f" {old}"), 0.02)
    for value in sorted(weights, key=lambda value: -weights[value])[:_MAX_STRINGS]:
        if value != old:
            yield site.replace(node, site.code.literal(value), weights[value])


@rule(_TEXTS, frequency=0.04, precision=0.75)
def string_format(site: Site, node: ast.expr) -> Edits:
    """Add an `f` or `r` prefix, or change a conversion: `"{a}"` → `f"{a}"`, `%s` → `%r`."""
    for piece in _pieces(site, node):
        opening = piece.start - len(piece.quote)
        plain = not piece.prefix and not site.code.enclosing_f_string(node)
        if plain and not site.code.source.text[opening - 1].isalpha():
            fields = re.findall(r"\{(\w+)", piece.body)
            if (
                fields
                and all(name in site.variables(node) or site.is_global(name) for name in fields)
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


@rule(_TEXTS, frequency=0.2, precision=0.6)
def pattern(site: Site, node: ast.expr) -> Edits:
    """Change a regular expression's repeats, anchors or classes: `[a-z]+` → `[a-z_]+`."""
    calls = (each for each in site.code.ancestors(node) if isinstance(each, ast.Call))
    given_to_re = any(
        inference.dotted(call.func).startswith("re.") and call.args[:1] == [node] for call in calls
    )
    inputs = "".join(value for value in site.clues.literals if isinstance(value, str))
    pieces = list(_pieces(site, node))
    for piece in pieces:
        if given_to_re or _looks_like_regex(piece.body, piece.raw):
            for start, stop, text, weight in _regex_edits(piece.body, inputs):
                escaped = text if piece.raw or "\\" not in text else text.replace("\\", "\\\\")
                yield piece.edit(start, stop, escaped, weight)


@rule(ast.Call, frequency=0.03, precision=0.65)
def character_set(site: Site, node: ast.Call) -> Edits:
    """Change what is stripped, split at or accepted as a prefix: `s.rstrip()` → `s.rstrip("/")`."""
    name = inference.callee_name(node)
    if not name.endswith(("strip", "split", "swith")) or not isinstance(node.func, ast.Attribute):
        return
    inputs = [value for value in site.clues.literals if isinstance(value, str)]
    punctuation = [c for c in dict.fromkeys(" \n" + "".join(inputs)) if not c.isalnum()][:8]
    if not node.args and not node.keywords:
        for characters in (*punctuation, " \t", "\r\n"):
            yield site.replace(
                node, f"{site.text(node.func)}({site.code.literal(characters)})", 0.1
            )
    elif node.args and isinstance(old := getattr(node.args[0], "value", None), str):
        first = node.args[0]
        for mark in (mark for mark in (*punctuation, "\t", "\r") if mark not in old):
            if name.endswith("strip"):
                yield site.replace(first, site.code.literal(old + mark), 0.1)
            elif name.endswith("swith"):
                yield site.replace(first, f"({site.text(first)}, {site.code.literal(mark)})", 0.05)
                yield site.replace(first, site.code.literal(old + mark), 0.05)
