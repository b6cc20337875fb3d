"""The `syntax` rule: fixes a file that does not parse, by editing its lines as text.

`if a` → `if a:`, `g(a` → `g(a)`, `print x` → `print(x)`. The other rules need a syntax tree.
"""

import ast
import keyword
import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from itertools import chain

from repairer.propose.templates.rewriting import Edit, Span
from repairer.propose.templates.rule import Rule
from repairer.python.source import LINE, Source, without_newer_syntax

SYNTAX = Rule(
    "syntax", ast.Module, frequency=1, precision=0.9, warning="", generate=lambda site, node: ()
)

_MAX_ERRORS = 4  # Fixed in one patch, because a file that still does not parse runs no test.
_LINES_BACK = 3  # The parser notices some mistakes only a few lines later.
_TOKEN = re.compile(r"""#.*|\w*"(?:\\.|[^"\\])*"|\w*'(?:\\.|[^'\\])*'|\w+|[=!<>]=|&&|\|\||\S""")
_BLOCK = re.compile(
    r"\s*(?:async +)?(?:def|class|if|elif|else|for|while|try|except|finally|with)\b"
)
_TOP_LEVEL = re.compile(r"(?:def|class|async def) |@")
_PYTHON_SPELLING = {"=": "==", "&&": "and", "||": "or", "!": "not ", ";": ":", "elseif": "elif"}
_REWRITES = (
    (r"\bprint +(.+)", r"print(\1)"),
    (r"\bexcept +([\w.]+|\(.*\)) *, *(\w+) *:", r"except \1 as \2:"),
    (r"\bexcept +([\w.]+(?: *, *[\w.]+)+)", r"except (\1)"),
    (r"\braise +([\w.]+) *, *(.+)", r"raise \1(\2)"),
    (r"\belse +if\b", "elif"),
    (r"\belse( +[^:]+:)", r"elif\1"),
    ("<>", "!="),
    ("=<", "<="),
    ("=>", ">="),
    (r"(\w)\+\+", r"\1 += 1"),
    (r"^(\s*def \w+) *:", r"\1():"),
    (r"^(\s*)(\w+\(.*\):)$", r"\1def \2"),
)
_Options = Iterator[tuple[str, float]]


def syntax_edits(source: Source) -> Iterator[tuple[int, Edit]]:
    """Yield (line, edit) for each edit that makes the file compile, the likeliest first."""
    repairs = _repairs(source.lines, _MAX_ERRORS, _error_line_in_any_python)
    if without_newer_syntax(source.text) != source.text:
        # The project's Python may be too old for that syntax, as for `except A, B:` before 3.14.
        repairs = chain(repairs, _repairs(source.lines, _MAX_ERRORS, _error_line))
    for lines, weight in repairs:
        changed = [n for n, (a, b) in enumerate(zip(source.lines, lines, strict=True)) if a != b]
        starts = [sum(map(len, source.lines[:n])) for n in changed]
        spans = (
            Span(at, at + len(source.lines[n]), lines[n])
            for n, at in zip(changed, starts, strict=True)
        )
        summary = f"`{source.lines[changed[0]].strip()}` → `{lines[changed[0]].strip()}`"
        yield changed[0] + 1, Edit(tuple(spans), weight, summary)


def _repairs(
    lines: list[str], errors_left: int, error_line: Callable[[list[str]], int | None]
) -> Iterator[tuple[list[str], float]]:
    """Yield each fixed version of the lines, with its weight.

    If no single change is enough, apply the best one that moves the error on, and recurse.
    """
    if not errors_left or (broken := error_line(lines)) is None:
        return
    # Parsing only the definition around the error keeps a large file's many attempts quick.
    tops = [n for n, line in enumerate(lines) if _TOP_LEVEL.match(line)]
    first = max((n for n in tops if n < broken - _LINES_BACK), default=0)
    last = min((n for n in tops if n > broken + 1 and lines[n - 1][0] != "@"), default=len(lines))
    if error_line(lines[first:last]) != broken - first:
        first, last = 0, len(lines)
    partial_fix: tuple[list[str], float] | None = None
    fixed = False
    for index, text, weight in _candidate_lines(lines, broken):
        new = [*lines[:index], text, *lines[index + 1 :]]
        remaining = error_line(new[first:last])
        if remaining is None and error_line(new) is None:
            fixed = True
            yield new, weight
        elif partial_fix is None and (remaining is None or remaining + first > broken + 1):
            partial_fix = new, weight
    if partial_fix and not fixed:
        yield from (
            (new, weight * partial_fix[1])
            for new, weight in _repairs(partial_fix[0], errors_left - 1, error_line)
        )


def _error_line_in_any_python(lines: list[str]) -> int | None:
    """Return `_error_line`, not counting syntax that only a newer Python accepts."""
    if _error_line(lines) is None:
        return None
    return _error_line(LINE.findall(without_newer_syntax("".join(lines))))


def _error_line(lines: list[str]) -> int | None:
    """Return the 0-based line of the first syntax error, or None if the lines compile."""
    try:
        compile("".join(lines), "<under repair>", "exec", dont_inherit=True)
    except SyntaxError as error:
        return min(error.lineno or 1, len(lines)) - 1
    except (ValueError, RecursionError, MemoryError):
        return 0
    return None


def _candidate_lines(lines: list[str], broken: int) -> list[tuple[int, str, float]]:
    """Return (index, new line, weight) for changes near the error, the likeliest first."""
    code = [n for n in range(broken + 1) if lines[n].strip() and lines[n].lstrip()[0] != "#"]
    following = range(broken + 1, min(broken + 1 + _LINES_BACK, len(lines)))
    indents = list(dict.fromkeys(_indent(lines[n]) for n in (*code[:-12:-1], *following)))
    indents += [indent + step for indent in indents[:3] for step in ("    ", "\t")]
    weights: dict[tuple[int, str], float] = {}
    for index in (*code[-_LINES_BACK:], *following):
        line = lines[index].rstrip("\r\n")
        for text, weight in (*_line_edits(line), *((i + line.lstrip(), 0.4) for i in indents)):
            if text != line:
                key = index, text + lines[index][len(line) :]
                weights[key] = max(weights.get(key, 0), weight / (1 + abs(index - broken)))
    return sorted(((*key, weight) for key, weight in weights.items()), key=lambda each: -each[2])


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _line_edits(line: str) -> _Options:
    """Yield variants of the line, with one token or bracket added, changed or removed."""
    tokens = [token for token in _TOKEN.finditer(line) if token[0][0] != "#"]
    if not tokens:
        return
    end = tokens[-1].end()
    yield f"{line[:end]}:{line[end:]}", 1 if _BLOCK.match(line) else 0.3
    yield from ((re.sub(old, new, line), 0.9) for old, new in _REWRITES)
    for token in reversed(tokens):
        start, stop = token.span()
        last = stop == end or line[stop:end] == ":"
        for mark in (")", "]", "}", ",", '"', "'", "))"):
            mid_line_weight = 0.3 if mark == "," else 0.1
            yield f"{line[:stop]}{mark}{line[stop:]}", 0.8 if last else mid_line_weight
        yield from ((f"{line[:start]}{mark}{line[start:]}", 0.05) for mark in "([\"'")
        yield f"{line[:stop]}:{line[stop:]}", 0.05
        yield from ((f"{line[:start]}{new}{line[stop:]}", w) for new, w in _other_tokens(token[0]))


def _other_tokens(token: str) -> _Options:
    if token in _PYTHON_SPELLING:
        yield _PYTHON_SPELLING[token], 0.9
    if token in ")]}":
        yield from ((other, 0.7) for other in ")]}")
    if token.isalpha():
        yield from ((word, 0.8) for word in get_close_matches(token.lower(), keyword.kwlist, 2))
    yield "", 0.5 if token in "()[]{},:" else 0.02
