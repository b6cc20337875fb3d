"""Loading settings from flags, REPAIRER_* variables and the repository's files."""

import math
import os
import re
import shlex
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from repairer.files import read_limited
from repairer.settings.model import SettingInfo, Settings, describe_settings
from repairer.stops import bad_input
from repairer.text import shorten
from repairer_sandboxes.decoding import decode_text

_TRUTH_BY_WORD = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}
_INTEGER = re.compile(r"[+-]?[0-9][0-9_]*")

MAX_BYTES = 1 << 20  # Far above any real pyproject.toml.

# A header or a dotted key, right or nearly so, or a key in a `[tool]` table.
_OUR_SECTION = re.compile(
    r"""^[ \t]*(?:\[[\[ "']*(?:tools?[ "']*\.[ "']*)?repairer[ "']*[\].\n]"""
    r"""|tool\.repairer\b|repairer *= *\{)""",
    re.IGNORECASE | re.MULTILINE,
)
# Settings that were pasted with their Markdown code fence.
_FENCED = re.compile(r"\s*```\w*(\n.*\n)```\s*", re.DOTALL)
_NAME_BY_LOOKALIKE = {
    "[\u2018\u2019\u201c\u201d]": "typographic quotes",
    "[\u00a0\u2007\u200b\u202f]": "a no-break or zero-width space",
    "[\u2010-\u2015\u2212]": "a typographic dash",
}
_MAX_TEXT_BYTES = 8 << 20  # The text is stored in the record, and is far more than a model reads.
# One word that is a path or has a text file's extension, unlike a URL or `os.path.join`.
_FILE_NAME = re.compile(
    r"(?:~|\.{0,2})/\S+"
    r"|[\w./~@+\\-]+\.(?:md|markdown|txt|text|rst|adoc|log|out|err|json|xml|html?|eml|ya?ml|csv)",
    re.IGNORECASE,
)


_Values = dict[str, Any]


def load_settings(
    flags: Mapping[str, object], directory: Path, environ: Mapping[str, str]
) -> Settings:
    """Return the settings from the flags, else the variables, else the repository's files.

    `flags` is keyed by field name, and a value of None means that the flag was not given.
    Raises Stop if any source holds a bad value.
    """
    user = _merged(_from_variables(environ), _from_flags(flags))
    values: _Values = {}
    for path, table in _repo_tables(directory):
        repo = _from_table(table, path)
        if "max_cost" not in user:
            _check_cost(repo, path)
        values = _merged(values, repo)
    return Settings(**_merged(values, user))


def resumed_settings(stored: Mapping[str, object], flags: Mapping[str, object]) -> Settings:
    """Return a record's settings under new flags. Variables and files are not read again."""
    values: _Values = {
        setting.name: _parse_value(setting, stored[setting.name], f"The record's {setting.key}")
        for setting in describe_settings()
        if stored.get(setting.name) is not None
    }
    return Settings(**_merged(values, _from_flags(flags)))


def with_files_read(settings: Settings) -> Settings:
    """Return the settings with paths made absolute, and --issue and --instructions read.

    They then mean the same in any directory and at any later time, as resuming requires.
    """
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


def _parse_value(setting: SettingInfo, raw: object, source: str) -> object:
    """Return the setting's value. `source`, such as `--jobs`, is named in the error."""
    try:
        return msgspec.convert(_converted(raw, setting.shape, setting.repeat), setting.annotation)
    except (ValueError, OverflowError, msgspec.ValidationError) as error:
        typed = raw[0] if isinstance(raw, tuple) and len(raw) == 1 else raw
        shown = shorten(repr(typed) if isinstance(typed, str) else str(typed), 80)
        raise bad_input(
            f"{source} is {shown}, but must be {_describe_allowed(setting.shape)}."
        ) from error


def split_words(text: str, source: str) -> list[str]:
    """Split a string into values as a shell would. `source` is named in the error."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise bad_input(
            f"{source} is {shorten(repr(text), 80)}, which has an open quote or ends in a "
            "backslash; quote it as in a shell."
        ) from error


def _suggestion(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that `word` may be a misspelling of."""
    return next(iter(get_close_matches(word, list(known), n=1, cutoff=0.75)), None)


def _converted(raw: object, shape: inspect.Type, repeat: bool = False) -> object:
    """Convert text and whole floats to the setting's type, leaving validation to msgspec."""
    if isinstance(shape, inspect.VarTupleType):
        items = list(raw) if isinstance(raw, list | tuple) else [raw]
        if not repeat:
            items = [part for item in items for part in _comma_separated(item)]
        return [_converted(item, shape.item_type) for item in items]
    if isinstance(raw, str):
        raw = _from_text(raw, shape)
    if isinstance(raw, float):
        if not math.isfinite(raw):
            raise ValueError
        if isinstance(shape, inspect.IntType) and raw.is_integer():
            return int(raw)
    return raw


def _comma_separated(item: object) -> list[object]:
    if not isinstance(item, str):
        return [item]
    return list(dict.fromkeys(part.strip() for part in item.split(",") if part.strip()))


def _from_text(text: str, shape: inspect.Type) -> object:
    if "\0" in text:
        raise ValueError  # A NUL cannot be passed to any program.
    word = text.strip().lower()
    match shape:
        case inspect.BoolType():
            return _TRUTH_BY_WORD.get(word, text)
        case inspect.IntType() | inspect.FloatType():
            return int(word) if _INTEGER.fullmatch(word) else float(word)
        case inspect.LiteralType():
            return text if text in shape.values else word.replace("_", "-")
    return text


def _describe_allowed(shape: inspect.Type) -> str:
    match shape:
        case inspect.BoolType():
            return "true or false"
        case inspect.IntType():
            return f"a whole number{_bounds(shape)}"
        case inspect.FloatType():
            return f"a number{_bounds(shape)}"
        case inspect.LiteralType():
            return f"one of {', '.join(map(str, shape.values))}"
        case inspect.VarTupleType():
            size = "one or more values" if shape.min_length else "a list of values"
            return f"{size}, each {_describe_allowed(shape.item_type)}"
    return "text"


def _bounds(shape: inspect.IntType | inspect.FloatType) -> str:
    bounds = {"above": shape.gt, "at least": shape.ge, "below": shape.lt, "at most": shape.le}
    stated = [f"{words} {bound:,.12g}" for words, bound in bounds.items() if bound is not None]
    return f", {' and '.join(stated)}" if stated else ""


def _repo_tables(directory: Path) -> Iterator[tuple[Path, dict[str, object]]]:
    """Yield each settings file's path and table, the one of lower precedence first."""
    pyproject = directory / "pyproject.toml"
    own = directory / "repairer.toml"
    # Other faults in a pyproject.toml are for the tests' own tools to report.
    if _OUR_SECTION.search(text := _read_settings_file(pyproject, directory)):
        yield pyproject, _tool_section(_parse_toml(text, pyproject), pyproject)
    if text := _read_settings_file(own, directory):
        document = _parse_toml(text, own)
        # People paste the section from a pyproject.toml, header and all.
        for header in ("tool", "repairer"):
            if isinstance(table := document.get(header), dict):
                del document[header]
                document |= table
        yield own, document


def _read_settings_file(path: Path, directory: Path) -> str:
    """Return the file's text, or nothing if it is missing or links out of the project."""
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


def _parse_toml(text: str, path: Path) -> dict[str, object]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else text.rpartition("\n")[2]
        found = [name for pattern, name in _NAME_BY_LOOKALIKE.items() if re.search(pattern, line)]
        remedy = f"that line has {found[0]}, so retype it" if found else "correct it"
        raise bad_input(f"{path} is not valid TOML: {error}; {remedy}.") from error


def _tool_section(document: dict[str, object], path: Path) -> dict[str, object]:
    tool, misspelt = document.get("tool"), document.get("tools")
    if "repairer" in document or (isinstance(misspelt, dict) and "repairer" in misspelt):
        raise bad_input(f"{path} has settings under the wrong header; use [tool.repairer].")
    section = tool.get("repairer", {}) if isinstance(tool, dict) else {}
    if not isinstance(section, dict):
        raise bad_input(f"tool.repairer in {path} is not a table; write it as [tool.repairer].")
    return section


def _merged(weaker: _Values, stronger: _Values) -> _Values:
    """Merge two sources. `protect` adds up, so that no source can loosen the guard."""
    protect = (*stronger.get("protect", ()), *weaker.get("protect", ()))
    return weaker | stronger | {"protect": tuple(dict.fromkeys(protect))}


def _from_flags(flags: Mapping[str, object]) -> _Values:
    values = {}
    for name, raw in flags.items():
        setting = _find_setting(name, "")
        if raw is not None:
            values[setting.name] = _parse_value(setting, raw, setting.flag)
    return values


def _from_variables(environ: Mapping[str, str]) -> _Values:
    setting_by_variable = {setting.variable: setting for setting in describe_settings()}
    values = {}
    for variable, text in environ.items():
        # CI systems pass an unset variable as an empty one.
        if not variable.startswith("REPAIRER_") or not text.strip():
            continue
        if setting := setting_by_variable.get(variable):
            values[setting.name] = _parse_written(setting, text.strip(), variable)
        # Scripts use the prefix for their own variables too, so only a near miss is an error.
        elif meant := _suggestion(
            _without_prefix(variable), map(_without_prefix, setting_by_variable)
        ):
            raise bad_input(f"{variable} is not a setting; did you mean REPAIRER_{meant}?")
    return values


def _without_prefix(variable: str) -> str:
    return variable.removeprefix("REPAIRER_").upper()


def _from_table(table: Mapping[str, object], path: Path) -> _Values:
    """Return a repository's settings. It may be hostile, so it may set only some."""
    values = {}
    for key, raw in table.items():
        setting = _find_setting(key, f" in {path}")
        if not setting.repo:
            raise bad_input(
                f"A repository may not set {key}; remove it from {path}, "
                f"and pass {setting.flag} or set {setting.variable} instead."
            )
        if setting.name in values:
            raise bad_input(f"{path} sets {setting.key} in two spellings; remove one.")
        if "\\udc" in repr(raw):  # Bytes that did not decode; in a comment they do no harm.
            raise bad_input(f"{key} in {path} is not UTF-8; save the file as UTF-8.")
        values[setting.name] = _parse_written(setting, raw, f"{key} in {path}")
    return values


def _parse_written(setting: SettingInfo, raw: object, source: str) -> object:
    """Parse a value from a variable or a file, where one string may hold several values.

    Commands are separated by lines, and other values as in a shell.
    """
    if setting.repeat and isinstance(raw, str):
        raw = raw.splitlines() if setting.metavar == "CMD" else split_words(raw, source)
    return _parse_value(setting, raw, source)


def _find_setting(key: str, where: str) -> SettingInfo:
    """Return the setting with this key. Raises Stop, with a suggestion, if there is none."""
    setting_by_key = {setting.key: setting for setting in describe_settings()}
    normalised = key.strip().lower().replace("_", "-")
    if normalised in setting_by_key:
        return setting_by_key[normalised]
    meant = _suggestion(normalised, setting_by_key)
    remedy = f"did you mean {meant}?" if meant else "see `repairer fix --help-all` for the list."
    raise bad_input(f"{shorten(key, 60)!r}{where} is not a setting; {remedy}")


def _check_cost(repo: _Values, path: Path) -> None:
    """Raise Stop if a repository tries to raise the cost limit."""
    cap = Settings().max_cost
    if repo.get("max_cost", cap) > cap:
        raise bad_input(
            f"max-cost in {path} is {repo['max_cost']:g}, but a repository may only lower the "
            f"cap of {cap:g}; pass --max-cost or set REPAIRER_MAX_COST to spend more."
        )


def _text_or_file(given: str | None, option: str) -> str | None:
    """Return the contents of the file that `given` names, or else `given` itself."""
    if not given:
        return given
    path = os.path.expanduser(given) if given.startswith("~/") else given
    if os.path.exists(path) and not os.path.isdir(path):  # A pipe too, as from `<(command)`.
        data = read_limited(Path(path), _MAX_TEXT_BYTES, f"give {option} the part that matters")
        return decode_text(data, "replace")
    if _FILE_NAME.fullmatch(given):
        raise bad_input(f"There is no file {given} for {option}; check its path, or give the text.")
    return given


def _check_variables(names: tuple[str, ...]) -> None:
    """Raise Stop for `--env NAME=value`, before the value can reach the record."""
    for name in names:
        if "=" in name or not name.isidentifier():
            raise bad_input(
                "--env takes only a variable's name, so that no value is recorded; "
                "export the variable, and pass its name."
            )
