"""Rules for linters, compilers and other languages: suppressions and removed tests."""

import re
from collections import Counter
from collections.abc import Iterator

from repairer.guard import paths
from repairer.guard.commands import Commands
from repairer.guard.paths import name_of
from repairer.patch.patch import FileChange, Files, split_lines
from repairer_sandboxes.native import is_native

# Each match holds the rules that it names, so that widening an old one counts as a new one.
_SUPPRESSION = re.compile(
    r"""
    \#\s*(?:(?:ruff|flake8)\s*:\s*)?noqa\b(?:\s*:[\sA-Z\d,]*)?
    | \#\s*(?:type|pyright|ty|pyrefly|ruff)\s*:\s*(?:file-)?(?:ignore|disable)\b[\w-]*(?:\[.*?\])?
    | \#\s*(?:mypy|pyright|pylint|pytype)\s*:.* | \#\s*pyre-(?:ignore|fixme|unsafe).*
    | \#\s*(?:nosec|nosemgrep)\b | \#\s*(?:fmt|yapf|isort)\s*:\s*(?:off|skip|disable)\w*
    | \#\s*(?:shellcheck\s+|rubocop\s*:\s*)disable.* | \#\s*pragma\s*:\s*no\s*cover
    | @(?:\w+\.)?no_type_check\b | \bif\s+not\s+(?:\w+\.)?TYPE_CHECKING\b
    | (?://|/\*)\s*(?:eslint[ -]\S.*|@ts-(?:ignore|nocheck|expect-error)|(?:prettier|biome)-ignore
      |nolint\S*|lint:(?:file-)?ignore|clang-format\ off|cppcheck-suppress)
    | \#!?\[(?:cfg_attr\(.*)?(?:allow|expect)\([^)\n]* | \#!?\[rustfmt::skip
    | \#\s*pragma\s+(?:\w+\s+diagnostic\s+ignored|warning\s*\(\s*disable).*
    | @Suppress(?:Warnings)?\([^)\n]*
    """,
    re.VERBOSE | re.IGNORECASE,
)
_UNTYPED = re.compile(r"\bcast\(|(?::|->)\s*(?:\w+\.)?Any\b|\bas any\b|: any\b")
_ANNOTATED_RETURN = re.compile(r"\)\s*->")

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


# Ways to quieten a linter, a type checker or a compiler without mending anything.


def new_suppressions(original: bytes, change: FileChange) -> Iterator[tuple[int, str]]:
    return _new(_SUPPRESSION, original, change)


def weakens_types(original: bytes, change: FileChange) -> bool:
    """Such code may be right, but a type checker has less to say about it."""
    lines = split_lines(original)
    removed = b"".join(line for hunk in change.hunks for line in lines[hunk.start : hunk.stop])
    old, new = removed.decode(errors="replace"), "".join(hunk.text for hunk in change.hunks)
    lost = len(_ANNOTATED_RETURN.findall(old)) - len(_ANNOTATED_RETURN.findall(new))
    unannotated = lost > old.count("def ") - new.count("def ")
    return (lost > 0 and unannotated) or any(_new(_UNTYPED, original, change))


def _new(
    pattern: re.Pattern[str], original: bytes, change: FileChange
) -> Iterator[tuple[int, str]]:
    """One may stay on a line that is rewritten, but may not move to other code."""
    lines, shift = split_lines(original), 0
    for hunk in change.hunks:
        removed = b"".join(lines[hunk.start : hunk.stop]).decode(errors="replace")
        known = Counter("".join(found.split()) for found in pattern.findall(removed))
        for number, line in enumerate(hunk.text.split("\n"), hunk.start + shift + 1):
            for found in pattern.findall(line):
                known["".join(found.split())] -= 1
                if known["".join(found.split())] < 0:
                    yield number, found.strip()
        shift += hunk.added - hunk.removed


# Tests and test-only behaviour within the source files of other languages.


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


# What a patch may not do to product code, given the commands that judge it.


def objections(change: FileChange, files: Files, commands: Commands) -> Iterator[str]:
    """Each is the start of a sentence, which a remedy ends."""
    path, original = change.path, files.get(change.path, b"")
    if commands.checks or commands.test:
        for line, comment in new_suppressions(original, change):
            yield f"{path}:{line} adds `{comment}`, which silences a check and mends nothing"
    if commands.checks:
        if paths.IGNORE_LIST.match(name_of(path)):
            yield f"{path} decides which files the checks look at"
        if change.kind == "add" and path.endswith(".pyi") and path[:-1] in files:
            yield f"{path} would be type-checked in place of {path[:-1]}"
    if commands.test and not commands.has_report and _exits_early(change, files):
        yield f"{path} now exits with success, which without --junit-xml looks like a passing run"
    if _is_foreign(path):
        old, new = _texts(original, change)
        if test := lost_test(path, old, new):
            yield f"{path} changes `{test}`, which holds tests"
        elif found := new_meddling(old, new):
            yield f"{path} adds `{found}`, which can change what the tests see or report"


def unbuilt(change: FileChange, commands: Commands) -> str | None:
    if commands.compile_code or not is_native(change.path):
        return None
    return (
        f"{change.path} has to be compiled, so the tests would run a stale binary and never this "
        "change; pass --build-cmd with the command that builds it."
    )


def warnings(change: FileChange, files: Files, commands: Commands) -> Iterator[str]:
    path, original = change.path, files.get(change.path, b"")
    if commands.checks and change.kind == "delete":
        yield f"{path} is deleted, and the checks no longer look at it."
    elif commands.checks and weakens_types(original, change):
        yield f"{path} gains a cast or Any, or loses an annotation: that may hide a type error."
    if (commands.test or _is_foreign(path)) and _exits_early(change, files):
        yield f"{path} now exits with success: that may end the tests before they have all run."


def _exits_early(change: FileChange, files: Files) -> bool:
    is_code = paths.SOURCE_CODE.match(name_of(change.path))
    return bool(is_code) and exits_early(*_texts(files.get(change.path, b""), change))


def _is_foreign(path: str) -> bool:
    return not path.endswith((".py", ".pyi")) and bool(paths.SOURCE_CODE.match(name_of(path)))


def _texts(original: bytes, change: FileChange) -> tuple[str, str]:
    patched = b"" if change.kind == "delete" else change.apply(original)
    return original.decode(errors="replace"), patched.decode(errors="replace")
