"""Settings from flags, then REPAIRER_* variables, then the repository's own files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from repairer.settings.describe import SettingInfo, describe_settings
from repairer.settings.model import Settings
from repairer.settings.repo_files import repo_tables
from repairer.settings.values import parse_value, split_words, suggestion
from repairer.stops import bad_input
from repairer.text import shorten

__all__ = ["SettingInfo", "describe_settings", "load_settings", "resumed_settings"]

_Values = dict[str, Any]


def load_settings(
    flags: Mapping[str, object], directory: Path, environ: Mapping[str, str]
) -> Settings:
    """`flags` holds only those that were given, by field name."""
    user = _overlaid(_from_variables(environ), _from_flags(flags))
    values: _Values = {}
    for path, table in repo_tables(directory):
        repo = _from_table(table, path)
        if "max_cost" not in user:
            _check_cost(repo, path)
        values = _overlaid(values, repo)
    return Settings(**_overlaid(values, user))


def resumed_settings(stored: Mapping[str, object], flags: Mapping[str, object]) -> Settings:
    """A record's settings under new flags. Variables and files had their say at the start."""
    values: _Values = {
        setting.name: parse_value(setting, stored[setting.name], f"The record's {setting.key}")
        for setting in describe_settings()
        if stored.get(setting.name) is not None
    }
    return Settings(**_overlaid(values, _from_flags(flags)))


def _overlaid(weaker: _Values, stronger: _Values) -> _Values:
    """Protection adds up, so that no source loosens the guard by naming a path of its own."""
    protect = (*stronger.get("protect", ()), *weaker.get("protect", ()))
    return weaker | stronger | {"protect": tuple(dict.fromkeys(protect))}


def _from_flags(flags: Mapping[str, object]) -> _Values:
    values = {}
    for name, raw in flags.items():
        setting = _setting(name, "")
        if raw is not None:
            values[setting.name] = parse_value(setting, raw, setting.flag)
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
        elif meant := suggestion(_stem(variable), map(_stem, setting_by_variable)):
            raise bad_input(f"{variable} is not a setting; did you mean REPAIRER_{meant}?")
    return values


def _stem(variable: str) -> str:
    return variable.removeprefix("REPAIRER_").upper()


def _from_table(table: Mapping[str, object], path: Path) -> _Values:
    values = {}
    for key, raw in table.items():
        setting = _setting(key, f" in {path}")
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
    """Outside flags, one string may hold several values. A command's spaces are its own."""
    if setting.repeat and isinstance(raw, str):
        raw = raw.splitlines() if setting.metavar == "CMD" else split_words(raw, source)
    return parse_value(setting, raw, source)


def _setting(key: str, where: str) -> SettingInfo:
    setting_by_key = {setting.key: setting for setting in describe_settings()}
    spelt = key.strip().lower().replace("_", "-")
    if spelt in setting_by_key:
        return setting_by_key[spelt]
    meant = suggestion(spelt, setting_by_key)
    remedy = f"did you mean {meant}?" if meant else "see `repairer fix --help` for the list."
    raise bad_input(f"{shorten(key, 60)!r}{where} is not a setting; {remedy}")


def _check_cost(repo: _Values, path: Path) -> None:
    cap = Settings().max_cost
    if repo.get("max_cost", cap) > cap:
        raise bad_input(
            f"max-cost in {path} is {repo['max_cost']:g}, but a repository may only lower the "
            f"cap of {cap:g}; pass --max-cost or set REPAIRER_MAX_COST to spend more."
        )
