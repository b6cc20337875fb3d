"""Ways to quieten a linter, a type checker or a compiler without mending anything."""

import re
from collections import Counter
from collections.abc import Iterator

from repairer.patch.model import FileChange, split_lines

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
