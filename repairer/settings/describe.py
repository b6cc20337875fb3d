"""What the settings' annotations say, in a form that loaders and the command line can use."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from msgspec import inspect, structs

from repairer.settings.model import SECTION_BY_FIRST_SETTING, Settings


@dataclass(frozen=True)
class SettingInfo:
    name: str
    section: str
    metavar: str
    help: str
    default: object
    repeat: bool  # The flag repeats, and commas in a value are not separators.
    repo: bool  # A repository's own files may set it.
    annotation: Any
    shape: inspect.Type  # The annotation without its metadata and its `| None`.

    @property
    def key(self) -> str:
        return self.name.replace("_", "-")

    @property
    def flag(self) -> str:
        return f"--{self.key}"

    @property
    def variable(self) -> str:
        return f"REPAIRER_{self.name.upper()}"

    @property
    def switch(self) -> bool:
        return isinstance(self.shape, inspect.BoolType)

    @property
    def many(self) -> bool:
        return isinstance(self.shape, inspect.VarTupleType)


@cache
def describe_settings() -> tuple[SettingInfo, ...]:
    settings, section = [], ""
    for field in structs.fields(Settings):
        section = SECTION_BY_FIRST_SETTING.get(field.name, section)
        settings.append(_describe(field, section))
    return tuple(settings)


def _describe(field: structs.FieldInfo, section: str) -> SettingInfo:
    about = inspect.type_info(field.type)
    assert isinstance(about, inspect.Metadata) and about.extra and about.extra_json_schema
    shape = about.type
    if isinstance(shape, inspect.UnionType):
        shape = next(option for option in shape.types if not isinstance(option, inspect.NoneType))
    return SettingInfo(
        name=field.name,
        section=section,
        metavar=about.extra["metavar"],
        help=about.extra_json_schema["description"],
        default=field.default,
        repeat=about.extra["repeat"],
        repo=about.extra["repo"],
        annotation=field.type,
        shape=shape,
    )
