"""Asks the sandbox about the installed packages, whose code must not run on the host."""

from collections.abc import Sequence
from contextlib import suppress
from importlib import resources
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from repairer.upgrades import older_pythons
from repairer.upgrades.faults import CONSTRUCTS, RETIREMENT, Fault, Kind
from repairer.upgrades.names import top_level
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
    home: str = ""  # The public name under which the object is defined.
    shape: tuple[str, ...] = ()  # A class's own public members, or a function's parameters.

    @property
    def is_usable(self) -> bool:
        return self.exists and not self.complaint


class Definition(Struct, frozen=True):
    """How an object is written."""

    notice: str = ""  # The paragraph of its docstring that calls it deprecated.
    source: str = ""  # Only of a short function.
    names_by_global: dict[str, list[str]] = {}  # The public names of what that function uses.


class Package(Struct, frozen=True):
    """An installed distribution, or Python itself."""

    name: str
    version: str
    changelog: tuple[tuple[str, str], ...] = ()  # A few entries, each with its version.

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}"


class Note(Struct, frozen=True, array_like=True):
    """A paragraph of a docstring, about something that was retired."""

    owner: str  # The qualified name of the object that has the docstring.
    version: str
    text: str


class Installed:
    """The test environment's packages. Each question is asked once."""

    def __init__(self, pool: Pool, cancel: Cancel) -> None:
        self.deprecations: Sequence[str] = ()  # What earlier versions of the packages warned of.
        self.earlier: Installed | None = None  # The last versions with which the tests passed.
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

    def aliases(self, name: str) -> list[str]:
        """Return the other public names of the same object."""
        return self._ask(list[str], "aliases", name) or []

    def shaped_like(self, owner: str, shape: Sequence[str]) -> list[str]:
        """Return the names in a module or a class whose objects have all of this shape."""
        return self._ask(list[str], "shaped_like", owner, *shape) or []

    def definition(self, name: str) -> Definition:
        return self._ask(Definition, "definition", name) or Definition()

    def package(self, fault: Fault) -> Package | None:
        """Return the package that the fault is about, with its changelog's entries on it."""
        if fault.kind is Kind.CONSTRUCT:
            name = CONSTRUCTS[fault.name].package
            return self.package(Fault(Kind.NAME, name)) if name else self.python
        return self._ask(Package, "package", top_level(fault.name), fault.word)

    def plugins_mentioning(self, word: str) -> list[Package]:
        return self._ask(list[Package], "plugins_mentioning", word) or []

    def notes(self, fault: Fault) -> list[Note]:
        """Return what the package's docstrings say about the retirement of the fault's name."""
        if fault.kind in (Kind.CALL, Kind.CONSTRUCT):
            return []
        return self._ask(list[Note], "notes", fault.name, fault.keyword, RETIREMENT.pattern) or []

    def in_older_python(self, fault: Fault) -> older_pythons.LastSeen | None:
        """Return the newest earlier Python on this machine that has what the fault misses."""
        if fault.is_warning or fault.kind not in (Kind.NAME, Kind.MEMBER, Kind.KEYWORD):
            return None
        minor = int(self.python.version.partition(".")[2])
        inherited = [f"{each}.{fault.word}" for each in fault.classes if fault.kind is Kind.MEMBER]
        names = (fault.name, *inherited)
        found = (older_pythons.last_seen(name, fault.keyword, minor) for name in names)
        return next(filter(None, found), None)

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
