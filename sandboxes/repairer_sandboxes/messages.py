"""Requests to a sandbox and its responses. A response is untrusted data."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta, Struct

Outcome = Literal["passed", "failed", "skipped", "xfailed", "timeout", "crashed"]

LineMask = Annotated[str, Meta(pattern=r"\A[0-9a-f]+\Z", max_length=1 << 20)]
"""A file's line numbers as the bits of a hexadecimal number."""

STARTUP = "(startup)"
"""The id of a failure before collection, such as a conftest file that cannot be imported."""

Mode = Literal["warm", "cold", "fresh"]
"""From the quickest to the surest: see `guest.worker`. A job falls back where it must."""


# What a sandbox says about tests. It comes from untrusted code, so it is only ever data.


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
    seconds: Annotated[float, Meta(ge=0, le=1e9)] = 0.0
    failure: Failure | None = None
    lines: dict[str, LineMask] = {}  # The covered lines of each file.
    collector: bool = False
    skipped_subtests: int = 0

    @property
    def failed(self) -> bool:
        return self.outcome in ("failed", "timeout", "crashed")


class CommandResult(Struct, frozen=True):
    """A shell command."""

    command: str
    status: int | None  # None if it ran out of time.
    output: str  # Both ends of it, with the project's paths made relative.
    seconds: Annotated[float, Meta(ge=0, le=1e9)]
    files: dict[str, bytes] = {}  # Those that the job asked for.
    results: tuple[bytes, ...] = ()
    is_build: bool = False


class SeenTypes(Struct, frozen=True):
    """The types that one function's variables had while tests ran."""

    path: str
    first_line: int  # Of the function, decorators included.
    types_by_name: dict[str, tuple[str, ...]]  # Locals, `self.attribute`, and `return`.


class Observations(Struct, frozen=True, omit_defaults=True):
    functions: tuple[SeenTypes, ...] = ()
    # Types go by their bare class names. A member that can be called ends in "()".
    members_by_type: dict[str, tuple[str, ...]] = {}


class Collection(Struct, frozen=True):
    ids: tuple[str, ...] = ()  # In the order in which they run.
    files: dict[
        str, str
    ] = {}  # From an id's file part, which pytest's rootdir shapes, to its path.
    doctested: tuple[str, ...] = ()  # File parts of source modules that hold only doctests.


class LoadedModules(Struct, frozen=True):
    """What was loaded by the end of a run."""

    pytest: str = ""
    standard_modules: tuple[str, ...] = ()  # And pytest's installed plugins.
    installed_modules: tuple[str, ...] = ()  # Top-level names, from outside the snapshot.
    plugin_files: tuple[str, ...] = ()
    costly_fixtures: dict[str, Annotated[float, Meta(ge=0, le=1e9)]] = {}  # Seconds, by name.


class Behaviour(Struct, frozen=True):
    """What the watched functions did."""

    calls: dict[str, str] = {}  # From three lines (test, call, its number) to the result's repr.
    probes: dict[str, str] = {}  # From a call to "gives …", "raises …" or "never returns".


# What a sandbox is asked to do, and what comes of it.


class TestSelector(Struct, frozen=True, array_like=True):
    """One test to run, or with no ordinal every test in a file or folder."""

    id: str
    ordinal: int | None  # Its place among its function's tests, should its id have changed.
    seconds: float = 0


class CodeEdit(Struct, frozen=True):
    """A function's old and new text, for a warm job."""

    path: str
    classes: tuple[str, ...]
    name: str
    old_line: int
    old_text: str
    new_line: int
    new_text: str


class Request(Struct, frozen=True, kw_only=True):
    mode: Mode
    startup_seconds: float  # For pytest to start, and again for each file to be collected.
    test_seconds: float = 0  # For each test, when none is selected.
    select: tuple[TestSelector, ...] | None = None  # None runs the suite.
    skip: tuple[TestSelector, ...] = ()
    files: tuple[str, ...] = ()  # If given, collect no others.
    edits: tuple[CodeEdit, ...] = ()
    compile: tuple[str, ...] = ()  # Patched files that must compile before anything runs.
    fail_fast_count: int = 0  # Stop if one of the first so many tests does not pass.
    # Time limits count processor time, which other load does not stretch.
    limit_cpu_time: bool = False
    screen: bool = False  # Only a failure will be believed, so the test may be called directly.
    detail: bool = False  # Describe failures in full.
    coverage: Literal["", "quick", "full"] = ""
    observe: bool = False
    probe: tuple[tuple[str, str], ...] = ()  # Functions to watch and probe, by path and name.
    loaded_modules: bool = False
    hash_seed: int = 0  # Only a fresh interpreter can have another.
    snippet: str | None = None  # Python code to run instead of tests.
    # The project's build: once for the snapshot, again on top of that, or again from nothing.
    build: Literal["", "standing", "incremental", "clean"] = ""
    command: str = ""  # For a shell to run instead of tests, within `startup_seconds`.
    before: str = ""  # Another to run first, whatever comes of it.
    fetch: tuple[str, ...] = ()  # Files to send back after the command.
    results: str = ""  # A file, folder or glob to delete before it, and to send back after.
    keep_outputs: bool = False  # What it builds may serve its later runs.
    reuse_outputs: bool = False


class ExitInfo(Struct, frozen=True):
    mode: Mode = "fresh"
    declined: str = ""  # Why a quicker mode was not used.
    finished: bool = False  # False if the process died or was killed on the way.
    status: int | None = None
    output: str = ""  # The end of it, if the job asked for detail.
    seconds: float = 0.0
    cut_short: bool = False  # Something was killed, and could not clean up.
    lost: tuple[str, ...] = ()  # Names, in hexadecimal, that a test damaged.


@dataclass
class Response:
    reports: list[TestReport] = field(default_factory=list)
    collection: Collection | None = None  # None for a warm job, or if pytest never got that far.
    not_compiling: Failure | None = None
    imported: dict[str, str] = field(default_factory=dict)  # As `TestReport.lines`.
    observations: Observations = field(default_factory=Observations)
    behaviour: Behaviour = field(default_factory=Behaviour)
    loaded_modules: LoadedModules = field(default_factory=LoadedModules)
    # The command, or a build that failed.
    command_results: list[CommandResult] = field(default_factory=list)
    slow_test: str = ""  # While the job runs: the test or file that has been running for long.
    reused_fork: bool = False  # An earlier candidate may have left something in the process.
    unreadable: list[str] = field(default_factory=list)  # Why each such message was not decoded.
    exit_info: ExitInfo = field(default_factory=ExitInfo)
