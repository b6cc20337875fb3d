"""Reading what the user named on the command line."""

import os
import re
import shlex
import sys
from pathlib import Path

from msgspec.structs import replace

from repairer.decoding import decode_text
from repairer.guard.commands import Commands
from repairer.patch.parse import MAX_PATCH_BYTES
from repairer.settings.model import Settings
from repairer.stops import bad_input

_MAX_TEXT_BYTES = 8 << 20  # The text is stored in the record, and is far more than a model reads.
# One word that is a path or has a text file's extension, unlike a URL or `os.path.join`.
_FILE_NAME = re.compile(
    r"(?:~|\.{0,2})/\S+"
    r"|[\w./~@+\\-]+\.(?:md|markdown|txt|text|rst|adoc|log|out|err|json|xml|html?|eml|ya?ml|csv)",
    re.IGNORECASE,
)


def absolute(path: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def with_files_read(settings: Settings) -> Settings:
    """Settings that mean the same from any folder and at any later time, as a resumption needs."""
    python = settings.python
    if python and not settings.image and (os.sep in python or os.path.isdir(python)):
        python = os.path.abspath(os.path.expanduser(python))
    _check_variables(settings.env)
    mounts = tuple(os.path.abspath(os.path.expanduser(path)) for path in settings.mount)
    return replace(
        settings,
        python=python,
        issue=_text_or_file(settings.issue, "--issue"),
        instructions=_text_or_file(settings.instructions, "--instructions"),
        mount=mounts,
    )


def _text_or_file(given: str | None, option: str) -> str | None:
    if not given:
        return given
    path = os.path.expanduser(given) if given.startswith("~/") else given
    if os.path.exists(path) and not os.path.isdir(path):  # A pipe too, as from `<(command)`.
        data = read_limited(Path(path), _MAX_TEXT_BYTES, f"give {option} the part that matters")
        return decode_text(data, "replace")
    if _FILE_NAME.fullmatch(given):
        raise bad_input(f"There is no file {given} for {option}; check its path, or give the text.")
    return given


def commands_of(settings: Settings) -> Commands:
    test = settings.test_cmd
    if settings.junit_xml and not test:
        raise bad_input("--junit-xml names the report of --test-cmd; pass both, or neither.")
    if test and settings.test_args:
        test = f"{test} {shlex.join(settings.test_args)}"
    checks = tuple(dict.fromkeys(filter(str.strip, settings.check)))
    others = (settings.build_cmd, settings.format_cmd, settings.reset_cmd)
    return Commands(test, checks, *others, has_report=bool(settings.junit_xml))


def _check_variables(names: tuple[str, ...]) -> None:
    """Before the settings are recorded, as a value written here would be too."""
    for name in names:
        if "=" in name or not name.isidentifier():
            raise bad_input(
                "--env takes only a variable's name, so that no value is recorded; "
                "export the variable, and pass its name."
            )


def read_patch_file(name: str) -> bytes:
    limit = MAX_PATCH_BYTES + 1  # Enough for the parser to see that it is too large.
    if name != "-":
        return _read(Path(name), limit, f"the patch {name}")
    return sys.stdin.buffer.read(limit) if sys.stdin else b""


def read_limited(file: Path, max_bytes: int, remedy: str) -> bytes:
    """Return the whole file. Raises Stop if it is unreadable, or with `remedy` if too large."""
    data = _read(file, max_bytes + 1, str(file))
    if len(data) > max_bytes:
        raise bad_input(f"{file} is over the limit of {max_bytes >> 20} MB; {remedy}.")
    return data


def _read(file: Path, limit: int, description: str) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(limit)
    except OSError as error:
        raise bad_input(f"Cannot read {description} ({error.strerror}); check its path.") from error
