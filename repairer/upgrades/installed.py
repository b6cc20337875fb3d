"""Asks the sandbox about the installed packages, whose code must not run on the host."""

from contextlib import suppress
from importlib import resources
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from repairer.upgrades.faults import Fault
from repairer.upgrades.names import last_part, top_level
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import SnippetRequest
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.protocol import SandboxDied

PYTHON = "Python"
_SECONDS = 60

T = TypeVar("T")


class Lookup(Struct, frozen=True):
    """What the environment has under a qualified name."""

    exists: bool = False
    module: str = ""  # What has to be imported to reach it.
    complaint: str = ""  # The error or the warning that using it gives.
    parameters: tuple[str, ...] = ()

    @property
    def is_usable(self) -> bool:
        return self.exists and not self.complaint


class Package(Struct, frozen=True):
    """An installed distribution, or Python itself."""

    name: str
    version: str
    changelog: tuple[tuple[str, str], ...] = ()  # A few entries, each with its version.

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}"


class Installed:
    """The test environment's packages. Each question is asked once."""

    def __init__(self, pool: Pool, cancel: Cancel) -> None:
        self._pool = pool
        self._cancel = cancel
        self._answers: dict[tuple[str, ...], Any] = {}

    @property
    def python(self) -> Package:
        return Package(PYTHON, ".".join(self._pool.python_version.split(".")[:2]))

    def look_up(self, name: str) -> Lookup:
        return self._ask(Lookup, "look_up", name) or Lookup()

    def similar(self, name: str) -> list[str]:
        """Return the names beside a missing one that are spelt most like it."""
        return self._ask(list[str], "similar", name) or []

    def moved(self, name: str) -> list[str]:
        """Return the other places that have an object of this name."""
        return self._ask(list[str], "moved", name) or []

    def package(self, fault: Fault) -> Package | None:
        """Return the package that the fault is about, with its changelog's entries on it."""
        word = fault.keyword or last_part(fault.name)
        return self._ask(Package, "package", top_level(fault.name), word)

    def _ask(self, answer_type: type[T], function: str, *arguments: str) -> T | None:
        key = (function, *arguments)
        if key not in self._answers:
            script = resources.files(__package__).joinpath("in_sandbox.py").read_text("utf-8")
            request = SnippetRequest(
                f"{script}\nanswer({function!r}, {list(arguments)!r})", _SECONDS
            )
            self._answers[key] = None
            with suppress(SandboxDied, msgspec.DecodeError):
                output = self._pool.run(request, {}, self._cancel).exit_info.output
                last_line = output.strip().rpartition("\n")[2]
                self._answers[key] = msgspec.json.decode(last_line, type=answer_type)
        answer: T | None = self._answers[key]
        return answer
