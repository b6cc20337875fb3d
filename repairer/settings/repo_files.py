"""Reading the settings tables of a repository that may be hostile."""

import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from repairer.decoding import decode_text
from repairer.stops import bad_input

MAX_BYTES = 1 << 20  # Far above any real pyproject.toml.

# A header or a dotted key, right or nearly so, or a key in a `[tool]` table.
_OUR_SECTION = re.compile(
    r"""^[ \t]*(?:\[[\[ "']*(?:tools?[ "']*\.[ "']*)?repairer[ "']*[\].\n]"""
    r"""|tool\.repairer\b|repairer *= *\{)""",
    re.IGNORECASE | re.MULTILINE,
)
_FENCED = re.compile(r"\s*```\w*(\n.*\n)```\s*", re.DOTALL)
_NAME_BY_LOOKALIKE = {
    "[\u2018\u2019\u201c\u201d]": "typographic quotes",
    "[\u00a0\u2007\u200b\u202f]": "a no-break or zero-width space",
    "[\u2010-\u2015\u2212]": "a typographic dash",
}


def repo_tables(directory: Path) -> Iterator[tuple[Path, dict[str, object]]]:
    """Each file's settings, the weaker file first."""
    pyproject, own = directory / "pyproject.toml", directory / "repairer.toml"
    # Other faults in a pyproject.toml are for the tests' own tools to report.
    if _OUR_SECTION.search(text := _text(pyproject, directory)):
        yield pyproject, _section(_parse(text, pyproject), pyproject)
    if text := _text(own, directory):
        document = _parse(text, own)
        # People paste the section from a pyproject.toml, header and all.
        for header in ("tool", "repairer"):
            if isinstance(table := document.get(header), dict):
                del document[header]
                document |= table
        yield own, document


def _text(path: Path, directory: Path) -> str:
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(os.path.realpath(directory)) or not os.path.isfile(real):
        return ""
    try:
        with real.open("rb") as file:
            data = file.read(MAX_BYTES + 4)  # A whole character more, in any encoding.
        text = decode_text(data, "surrogateescape")
    except OSError as error:
        if path.name == "pyproject.toml":
            return ""
        raise bad_input(f"Cannot read {path} ({error.strerror}); make it readable.") from error
    except UnicodeDecodeError as error:
        if path.name == "pyproject.toml":
            return ""
        raise bad_input(f"{path} is not valid {error.encoding}; save it as UTF-8.") from error
    if len(data) > MAX_BYTES and (path.name != "pyproject.toml" or _OUR_SECTION.search(text)):
        raise bad_input(f"{path} is over {MAX_BYTES >> 20} MB, too large for settings; shorten it.")
    text = re.sub(r"\r+\n?", "\n", text)
    return fenced[1] if (fenced := _FENCED.fullmatch(text)) else text


def _parse(text: str, path: Path) -> dict[str, object]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else text.rpartition("\n")[2]
        odd = [name for signs, name in _NAME_BY_LOOKALIKE.items() if re.search(signs, line)]
        remedy = f"that line has {odd[0]}, so retype it" if odd else "correct it"
        raise bad_input(f"{path} is not valid TOML: {error}; {remedy}.") from error


def _section(document: dict[str, object], path: Path) -> dict[str, object]:
    tool, misspelt = document.get("tool"), document.get("tools")
    if "repairer" in document or (isinstance(misspelt, dict) and "repairer" in misspelt):
        raise bad_input(f"{path} has settings under the wrong header; use [tool.repairer].")
    section = tool.get("repairer", {}) if isinstance(tool, dict) else {}
    if not isinstance(section, dict):
        raise bad_input(f"tool.repairer in {path} is not a table; write it as [tool.repairer].")
    return section
