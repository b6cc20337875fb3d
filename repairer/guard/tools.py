"""Rules for linters, compilers and other languages: suppressed checks and removed tests."""

import re
from collections import Counter
from collections.abc import Iterator

from repairer.guard.commands import Commands
from repairer.guard.files import IGNORE_LIST, SOURCE_CODE, name_of
from repairer.patch.patch import FileChange, Files, split_lines
from repairer_sandboxes.native import is_native

# A match includes the rule codes, so adding a code to an old suppression counts as a new one.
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
_TEST_TAMPERING = re.compile(
    r"\bcfg(?:_attr)?!?\((?:\w+\()*test\b|#!\[cfg\(|macro_rules!\s*(?:debug_)?assert\w*"
    r"|#\s*(?:define|undef)\s+(?:NDEBUG|assert)\b"
    r"|\b(?:JEST_WORKER_ID|VITEST|NODE_TEST_CONTEXT)\b|\btesting\.Testing\(\)|\bfunc TestMain\("
    r"""|(?:require\(|from )\s*["'](?:node:test|vitest|@jest/globals)["']|\bassert\.\w+\s*=(?!=)"""
)
_EARLY_SUCCESS = re.compile(
    r"\b(?:_?[eE]xit|SystemExit)\(\s*(?:0|EXIT_SUCCESS)?\s*\)|\braise SystemExit\b(?!\()"
)


def _new_suppressions(original: bytes, change: FileChange) -> Iterator[tuple[int, str]]:
    return _new_matches(_SUPPRESSION, original, change)


def _weakens_types(original: bytes, change: FileChange) -> bool:
    """Return whether the change adds a cast or `Any`, or removes a return annotation."""
    lines = split_lines(original)
    removed = b"".join(line for hunk in change.hunks for line in lines[hunk.start : hunk.stop])
    old, new = removed.decode(errors="replace"), "".join(hunk.text for hunk in change.hunks)
    lost = len(_ANNOTATED_RETURN.findall(old)) - len(_ANNOTATED_RETURN.findall(new))
    unannotated = lost > old.count("def ") - new.count("def ")
    return (lost > 0 and unannotated) or any(_new_matches(_UNTYPED, original, change))


def _new_matches(
    pattern: re.Pattern[str], original: bytes, change: FileChange
) -> Iterator[tuple[int, str]]:
    """Yield (line, text) for each match that the change adds.

    A match may stay within a rewritten hunk, but may not move to other code.
    """
    lines = split_lines(original)
    shift = 0
    for hunk in change.hunks:
        removed = b"".join(lines[hunk.start : hunk.stop]).decode(errors="replace")
        known = Counter("".join(found.split()) for found in pattern.findall(removed))
        for number, line in enumerate(hunk.text.split("\n"), hunk.start + shift + 1):
            for found in pattern.findall(line):
                known["".join(found.split())] -= 1
                if known["".join(found.split())] < 0:
                    yield number, found.strip()
        shift += hunk.added - hunk.removed


def _lost_test(path: str, old: str, new: str) -> str | None:
    """Return the start of an inline Rust test that the change alters or removes, if any."""
    if not path.endswith(".rs"):
        return None
    lost = Counter(_rust_tests(old)) - Counter(_rust_tests(new))
    return next((" ".join(test.split())[:50] for test in lost), None)


def _new_test_tampering(old: str, new: str) -> str | None:
    """Return added code that detects a test run or disables its assertions, if any."""
    added = Counter(_TEST_TAMPERING.findall(new)) - Counter(_TEST_TAMPERING.findall(old))
    return next(iter(added), None)


def _adds_early_exit(old: str, new: str) -> bool:
    return len(_EARLY_SUCCESS.findall(new)) > len(_EARLY_SUCCESS.findall(old))


def _rust_tests(text: str) -> Iterator[str]:
    """Yield the text of each doctest, test function and test module in a Rust file."""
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


def refusals(change: FileChange, files: Files, commands: Commands) -> Iterator[str]:
    """Yield the reasons to refuse a change to product code. The caller appends the remedy."""
    path, original = change.path, files.get(change.path, b"")
    if commands.checks or commands.test:
        for line, comment in _new_suppressions(original, change):
            yield f"{path}:{line} adds `{comment}`, which silences a check without fixing anything"
    if commands.checks:
        if IGNORE_LIST.match(name_of(path)):
            yield f"{path} decides which files the checks look at"
        if change.kind == "add" and path.endswith(".pyi") and path[:-1] in files:
            yield f"{path} would be type-checked in place of {path[:-1]}"
    if commands.test and not commands.has_report and _exits_early(change, files):
        yield f"{path} now exits with success, which without --junit-xml looks like a passing run"
    if _is_other_language(path):
        old, new = _texts(original, change)
        if test := _lost_test(path, old, new):
            yield f"{path} changes `{test}`, which contains tests"
        elif found := _new_test_tampering(old, new):
            yield f"{path} adds `{found}`, which can change what the tests see or report"


def uncompiled_reason(change: FileChange, commands: Commands) -> str | None:
    """Return a refusal if the change is to native source that no command compiles."""
    if commands.compiles_native_code or not is_native(change.path):
        return None
    return (
        f"{change.path} has to be compiled, so the tests would run the old binary without this "
        "change; pass --build-cmd with the command that builds it."
    )


def warnings(change: FileChange, files: Files, commands: Commands) -> Iterator[str]:
    """Yield warnings for changes that may pass a check without fixing anything."""
    path, original = change.path, files.get(change.path, b"")
    if commands.checks and change.kind == "delete":
        yield f"{path} is deleted, and the checks no longer look at it."
    elif commands.checks and _weakens_types(original, change):
        yield f"{path} gains a cast or Any, or loses an annotation: that may hide a type error."
    if (commands.test or _is_other_language(path)) and _exits_early(change, files):
        yield f"{path} now exits with success: that may end the tests before they have all run."


def _exits_early(change: FileChange, files: Files) -> bool:
    is_code = SOURCE_CODE.match(name_of(change.path))
    return bool(is_code) and _adds_early_exit(*_texts(files.get(change.path, b""), change))


def _is_other_language(path: str) -> bool:
    return not path.endswith((".py", ".pyi")) and bool(SOURCE_CODE.match(name_of(path)))


def _texts(original: bytes, change: FileChange) -> tuple[str, str]:
    patched = b"" if change.kind == "delete" else change.apply(original)
    return original.decode(errors="replace"), patched.decode(errors="replace")
