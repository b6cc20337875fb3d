"""Reading the settings tables of a repository that may be hostile."""

import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from repairer.patch.saved import without_wide_encoding
from repairer.stops import bad_input

MAX_BYTES = 1 << 20  # Far above any real pyproject.toml.

_OUR_SECTION = re.compile(
    r"""^\W*tool["'\s]*\.["'\s]*repairer\b|^\s*repairer\s*[.=]\s*[{\w]""", re.I | re.M
)


def repo_tables(folder: Path) -> Iterator[tuple[Path, dict[str, object]]]:
    """Each file's settings, the weaker file first."""
    pyproject, own = folder / "pyproject.toml", folder / "repairer.toml"
    # Other faults in a pyproject.toml are for the tests' own tools to report.
    if _OUR_SECTION.search(text := _text(pyproject, folder)):
        yield pyproject, _section(_parse(text, pyproject), pyproject)
    if text := _text(own, folder):
        document = _parse(text, own)
        # People paste the section from a pyproject.toml, header and all.
        headed: dict[str, object] = {
            key: document.pop(key) for key in ("tool", "repairer") if key in document
        }
        yield own, document | _section(headed, own) | _section({"tool": headed}, own)


def _text(path: Path, folder: Path) -> str:
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(os.path.realpath(folder)) or not os.path.isfile(real):
        return ""
    try:
        with real.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        if path.name == "pyproject.toml":
            return ""
        raise bad_input(f"Cannot read {path} ({error.strerror}); make it readable.") from error
    text = without_wide_encoding(data).decode(errors="surrogateescape")
    if len(data) > MAX_BYTES and (path.name != "pyproject.toml" or _OUR_SECTION.search(text)):
        raise bad_input(f"{path} is over {MAX_BYTES >> 20} MB, too large for settings; shorten it.")
    return re.sub(r"\r+\n?", "\n", text)


def _parse(text: str, path: Path) -> dict[str, object]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise bad_input(f"{path} is not valid TOML: {error}; correct it.") from error


def _section(document: dict[str, object], path: Path) -> dict[str, object]:
    tool = document.get("tool")
    section = tool.get("repairer", {}) if isinstance(tool, dict) else {}
    if not isinstance(section, dict):
        raise bad_input(f"tool.repairer in {path} is not a table; write it as [tool.repairer].")
    return section
