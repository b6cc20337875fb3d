"""What a sandbox says about tests. It comes from untrusted code, so it is only ever data."""

from typing import Literal

from msgspec import Struct

Outcome = Literal["passed", "failed", "skipped", "xfailed", "timeout", "crashed"]

STARTUP = "(startup)"
"""The id of a failure before collection, such as a conftest file that cannot be imported."""


class Frame(Struct, frozen=True, omit_defaults=True):
    """A traceback frame in the repository."""

    path: str  # Relative to the snapshot's root.
    line: int
    function: str
    source: str = ""
    values: dict[str, str] = {}  # The reprs of its local variables.


class Failure(Struct, frozen=True, omit_defaults=True):
    kind: str  # The exception's class name, or Timeout or Crash.
    message: str
    frames: tuple[Frame, ...] = ()  # Outermost first. A SyntaxError's last is the broken line.
    compared: tuple[str, str, str] | None = None  # A failed assertion: repr, operator, repr.
    output: str = ""  # The end of what the test printed.


class TestReport(Struct, frozen=True, omit_defaults=True):
    """One test, or one file that could not be collected."""

    id: str
    outcome: Outcome
    seconds: float = 0.0
    failure: Failure | None = None
    lines: dict[str, str] = {}  # For each file, the covered lines as a hexadecimal bit mask.
    collector: bool = False

    @property
    def failed(self) -> bool:
        return self.outcome in ("failed", "timeout", "crashed")


class SeenTypes(Struct, frozen=True):
    """The types that one function's variables had while tests ran."""

    path: str
    first_line: int  # Of the function, decorators included.
    types_by_name: dict[str, tuple[str, ...]]  # Locals, `self.attribute`, and `return`.


class Observations(Struct, frozen=True, omit_defaults=True):
    functions: tuple[SeenTypes, ...] = ()
    # Types go by their bare class names. A member that can be called ends in "()".
    members_by_type: dict[str, tuple[str, ...]] = {}
