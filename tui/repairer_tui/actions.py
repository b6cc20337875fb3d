"""All that the UI can do beyond reading the record. The command line supplies it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from repairer.record.events import CommandReceived


@dataclass(frozen=True)
class Actions:
    apply: Callable[[Path], str] | None = None
    """Applies a record's verified patch and says so in a sentence, or raises `Stop`."""

    send: Callable[[CommandReceived], None] | None = None
    """Puts a command in the inbox of a search in this process; it comes back in the record."""
