"""Tests and test-only behaviour within the source files of other languages."""

import re
from collections import Counter
from collections.abc import Iterator

_RUST_TEST = re.compile(r"#\[(?:cfg\((?:all\()?test\b|(?:\w+::)*(?:rs)?test\b)")
_RUST_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|[{};]""", re.DOTALL
)
_RUST_ATTRIBUTES = re.compile(r"(?:^[ \t]*#\[.*\][ \t]*\r?\n)*[ \t]*\Z", re.MULTILINE)
_RUST_DOCTEST = re.compile(r"^\s*//[/!] ?```.*?^\s*//[/!] ?```", re.MULTILINE | re.DOTALL)
_MEDDLING = re.compile(
    r"\bcfg(?:_attr)?!?\((?:\w+\()*test\b|#!\[cfg\(|macro_rules!\s*(?:debug_)?assert\w*"
    r"|#\s*(?:define|undef)\s+(?:NDEBUG|assert)\b"
    r"|\b(?:JEST_WORKER_ID|VITEST|NODE_TEST_CONTEXT)\b|\btesting\.Testing\(\)|\bfunc TestMain\("
    r"""|(?:require\(|from )\s*["'](?:node:test|vitest|@jest/globals)["']|\bassert\.\w+\s*=(?!=)"""
)
_EARLY_SUCCESS = re.compile(
    r"\b(?:_?[eE]xit|SystemExit)\(\s*(?:0|EXIT_SUCCESS)?\s*\)|\braise SystemExit\b(?!\()"
)


def lost_test(path: str, old: str, new: str) -> str | None:
    """The first line of a test in the file that the change alters or removes."""
    if not path.endswith(".rs"):
        return None
    lost = Counter(_rust_tests(old)) - Counter(_rust_tests(new))
    return next((" ".join(test.split())[:50] for test in lost), None)


def new_meddling(old: str, new: str) -> str | None:
    """Code that tells a test run from any other, or disarms its assertions."""
    added = Counter(_MEDDLING.findall(new)) - Counter(_MEDDLING.findall(old))
    return next(iter(added), None)


def exits_early(old: str, new: str) -> bool:
    return len(_EARLY_SUCCESS.findall(new)) > len(_EARLY_SUCCESS.findall(old))


def _rust_tests(text: str) -> Iterator[str]:
    yield from (match[0].strip() for match in _RUST_DOCTEST.finditer(text))
    # A test that is commented out, or put in a string, is lost.
    code = _RUST_TOKEN.sub(lambda token: " " * len(token[0]), text)
    end = 0
    for match in _RUST_TEST.finditer(code):
        if match.start() >= end:
            above = _RUST_ATTRIBUTES.search(text, max(match.start() - 500, 0), match.start())
            end = _end_of_item(text, match.end())
            yield text[above.start() if above else match.start() : end].strip()


def _end_of_item(text: str, start: int) -> int:
    depth = 0
    for token in _RUST_TOKEN.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth <= 0 and token[0] in ("}", ";"):
            return token.end()
    return len(text)
