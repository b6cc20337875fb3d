"""The publishing options. They come from flags and variables, never a repository or a record."""

from dataclasses import dataclass, fields
from typing import Any, Self

from repairer.stops import Stop, StopReason


@dataclass(frozen=True)
class Publishing:
    """What to publish, and where. It is false if nothing is to be published."""

    push: bool = False
    pr: bool = False
    comment: bool = False
    push_to_head: bool = False
    remote: str = "origin"
    base: str | None = None

    @classmethod
    def take_from(cls, flags: dict[str, Any]) -> Self:
        """Build the options from a command's flags, and remove them from `flags`."""
        taken = {field.name: flags.pop(field.name, None) for field in fields(cls)}
        return cls(**{name: value for name, value in taken.items() if value})

    def __bool__(self) -> bool:
        return self.push or self.pr or self.comment or self.push_to_head

    @property
    def needs_github(self) -> bool:
        return self.pr or self.comment


def failure(message: str) -> Stop:
    """Return the stop for a failure to publish."""
    return Stop(StopReason.PUBLISH_FAILED, message)
