"""Finding each file's section of a diff among other text, and making it well-formed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from repairer.patch.errors import PatchError, UnsafePatch
from repairer.patch.recount import RecountedHunk, is_file_header, recount
from repairer.text import one_line

_GIT_FIELD = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|(?:rename|copy) (?:from|to)"
    rb"|(?:dis)?similarity index|index) (.*)"
)
_BINARY = re.compile(rb"GIT binary patch|Binary files? .* (differ|has changed)\s*$")
_SUBMODULE = re.compile(rb"Submodule .* [0-9a-f]{7,}\.\.")
_SPACED_TIMESTAMP = re.compile(rb" +(\d{4}-\d\d-\d\d \d\d:\d\d\S*( [-+]\d{4})?)$")


@dataclass
class Section:
    git_names: bytes = b""  # What follows `diff --git`.
    git_fields: dict[bytes, bytes] = field(default_factory=dict)  # Such as `rename from`.
    name_lines: list[bytes] = field(default_factory=list)  # The `---` and `+++` lines, if any.
    hunks: list[RecountedHunk] = field(default_factory=list)
    ends_text: bool = False  # Whether nothing but blank lines follows it.


def find_sections(lines: Sequence[bytes]) -> list[Section]:
    """Return the sections in order. Raises PatchError if a change would be skipped as prose."""
    sections: list[Section] = []
    at = 0
    while at < len(lines):
        line = lines[at]
        if line.startswith(b"diff --git ") or is_file_header(lines, at):
            section, at = _read_header(lines, at)
            sections.append(section)
        elif line.startswith(b"@@"):
            if not sections:
                raise PatchError(
                    f"The hunk {_quoted(line)} names no file; "
                    "put `--- a/PATH` and `+++ b/PATH` lines above it."
                )
            hunk = recount(lines, at)
            sections[-1].hunks.append(hunk)
            at = hunk.end
        else:
            _check_prose(line)
            at += 1
    if sections and sections[-1].hunks:
        sections[-1].ends_text = not any(map(bytes.strip, lines[sections[-1].hunks[-1].end :]))
    return sections


def _read_header(lines: Sequence[bytes], at: int) -> tuple[Section, int]:
    section = Section()
    if lines[at].startswith(b"diff --git "):
        section.git_names = lines[at].removeprefix(b"diff --git ").rstrip()
        at += 1
        while at < len(lines) and (match := _GIT_FIELD.match(lines[at])):
            section.git_fields[match[1]] = match[2].rstrip()
            at += 1
    if at < len(lines) and is_file_header(lines, at):
        section.name_lines = [_name_line(lines[at]), _name_line(lines[at + 1])]
        at += 2
    return section, at


def _name_line(line: bytes) -> bytes:
    mark, rest = line[:4], line[4:].strip(b" \r\n")
    if b"\t" not in rest:  # Pasting turns the tab before a timestamp into spaces.
        rest = _SPACED_TIMESTAMP.sub(rb"\t\1", rest)
    return mark + rest + b"\n"


def _check_prose(line: bytes) -> None:
    if _BINARY.match(line):
        raise UnsafePatch(f"The patch changes a binary file ({_quoted(line)}); leave that out.")
    if _SUBMODULE.match(line):
        raise UnsafePatch(f"The patch changes a submodule ({_quoted(line)}); leave that out.")
    if re.match(rb"\*\*\* (Update|Add|Delete) File: ", line):
        raise PatchError("The patch is in the `*** Begin Patch` format; give a unified diff.")
    if line.startswith(b"Only in ") and b": " in line:
        raise PatchError(
            f"The patch names a file without its contents ({_quoted(line)}); use `diff -ruN`."
        )


def _quoted(line: bytes) -> str:
    return f"`{one_line(line.decode(errors='replace'))}`"
