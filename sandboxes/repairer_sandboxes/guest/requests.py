"""A sandbox's configuration and the requests that it takes. Both sides use these definitions."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Callable, Literal, Mapping, NamedTuple, TypeVar, Union

T = TypeVar("T")

STARTUP = "(startup)"
"""The id of a failure before collection, such as a conftest file that cannot be imported."""

RECORDER_NAME = "__repairer__"
"""The built-in name through which instrumented assertions report: see `mismatches`."""

SNAPSHOT_PLUGINS = ("syrupy", "inline_snapshot", "pytest_regressions")


@dataclass(frozen=True)
class SandboxLayout:
    """The paths, variables, limits and user of one sandbox, as its back end set it up."""

    root: str  # Where the snapshot goes.
    env: Mapping[str, str]
    scratch: tuple[str, ...] = ()  # Restored after each request. The first holds HOME.
    mounts: tuple[str, ...] = ()  # Read-only paths, which may lie within `root` or `scratch`.
    rlimits: Mapping[str, int] = field(default_factory=dict)
    user: int | None = None  # The user to switch to, if the sandbox starts as root.
    user_directories: tuple[str, ...] = ()  # Given to that user before the switch.
    remove_at_exit: str | None = None
    passed: Mapping[str, str] = field(default_factory=dict)  # The variables that the user passes.
    programs: tuple[str, ...] = ()  # Directories for PATH.
    home_links: Mapping[str, str] = field(default_factory=dict)  # SupervisorLink targets, by name.
    home_files: Mapping[str, str] = field(default_factory=dict)  # File contents, by name.


@dataclass(frozen=True)
class ProjectConfig:
    """How to build the project and run its tests. The host may change it between requests."""

    test_args: tuple[str, ...] = ()
    import_roots: tuple[str, ...] = ()  # Directories of the snapshot that come first on `sys.path`.
    preload: tuple[str, ...] = ()  # Standard modules and plugins that the tests will import.
    startup_seconds: float = 60  # For a fork server to start, and to collect each file.
    build_command: str = ""
    command_seconds: float = 600  # For the build command, and for the reset command.
    services: bool = False  # Whether the tests may keep state outside the sandbox.
    # A fork server sets up these session fixtures for these tests, and its forks inherit them.
    costly_fixtures: tuple[str, ...] = ()
    prepared_tests: tuple[str, ...] = ()
    collected_files: tuple[str, ...] = ()  # If given, a collected fork has only their tests.
    hash_seed: int = 0  # Added to each request's seed.
    reuse_forks: bool = True  # Whether one fork may screen several candidates: see `fork_reuse`.


class Mode(str, Enum):
    """The kind of process that runs the tests, from the fastest to the most faithful.

    If a mode cannot test a patch soundly, the sandbox falls back to the next one.
    """

    # A fork of a server that has collected the tests. It swaps the edited functions' code.
    COLLECTED_FORK = "warm"
    # A fork of a server that has only imported pytest. It collects the patched files.
    UNCOLLECTED_FORK = "cold"
    # A new interpreter. Only this mode can verify a patch.
    NEW_PROCESS = "fresh"

    def __str__(self) -> str:
        return self.value


class BuildMode(str, Enum):
    """How the project's build command runs before a request."""

    UNPATCHED = "unpatched"  # Build the snapshot once, and use that output for the patch too.
    INCREMENTAL = "incremental"  # Build the patch on top of that output.
    CLEAN = "clean"  # Build the patch from nothing.


class TestSelector(NamedTuple):
    """One test to run or, with no ordinal, every test in a file or directory."""

    id: str
    ordinal: int | None  # Its position among its function's tests, in case its id has changed.
    seconds: float = 0


class CodeEdit(NamedTuple):
    """A function's old and new text, for a collected fork to swap."""

    path: str
    classes: tuple[str, ...]
    name: str
    old_line: int
    old_text: str
    new_line: int
    new_text: str


class ProbeRequest(NamedTuple):
    """What to record and repeat for differential testing. It is not for a collected fork."""

    functions: tuple[tuple[str, str], ...]  # The changed ones, by path and name.
    targets: tuple[str, ...]
    failing_lines: tuple[tuple[str, int], ...] = ()  # By target, in its own file.
    seeds: tuple[str, ...] = ()  # The keys of the calls that an earlier run repeated.
    may_repeat: bool = True  # If not, calls are only recorded.


@dataclass(frozen=True)
class TestRequest:
    """A request to run tests with pytest."""

    mode: Mode
    startup_seconds: float  # For pytest to start, and again for each file to be collected.
    test_seconds: float = 0  # For each test, when none is selected.
    select: tuple[TestSelector, ...] | None = None  # None runs the whole suite.
    skip: tuple[TestSelector, ...] = ()
    files: tuple[str, ...] = ()  # If given, no other files are collected.
    edits: tuple[CodeEdit, ...] = ()
    compile: tuple[str, ...] = ()  # Patched files that must compile before anything runs.
    fail_fast_count: int = 0  # Stop if one of this many first tests does not pass.
    limit_cpu_time: bool = False  # Time limits count CPU time, which other load does not stretch.
    screen: bool = False  # Only a failure will be trusted, so the test may be called directly.
    detail: bool = False  # Describe failures in full.
    coverage: Literal["", "quick", "full"] = ""
    observe: bool = False  # Record the types of variables.
    probe: ProbeRequest | None = None
    record_mismatches: bool = False  # Report what instrumented assertions and doctests compared.
    record_warnings: bool = False  # Report the text of each warning. Not in a fork.
    update_snapshots: bool = False  # Let snapshot plugins rewrite their files. Not in a fork.
    loaded_modules: bool = False  # Report which modules and plugins were loaded.
    report_bytecode: bool = False  # Report the compiled code that it used. Not in a fork.
    hash_seed: int = 0  # For a fork, another seed than the last means a new server.
    build: BuildMode | None = None


@dataclass(frozen=True)
class CommandRequest:
    """A request to run a shell command: another test runner, a check or a formatter."""

    command: str
    seconds: float
    before: str = ""  # A command to run first. Its exit status is ignored.
    fetch: tuple[str, ...] = ()  # Files to send back afterwards.
    results: str = ""  # A file, directory or glob to delete beforehand and send back afterwards.
    keep_outputs: bool = False  # Cache what it builds for its later runs.
    reuse_outputs: bool = False  # Start from that cache.
    compile: tuple[str, ...] = ()  # Patched files that must compile before anything runs.
    hash_seed: int = 0
    build: BuildMode | None = None


@dataclass(frozen=True)
class BuildRequest(CommandRequest):
    """A request to run the build command. The supervisor makes it for a request's `build`."""


@dataclass(frozen=True)
class SnippetRequest:
    """A request to run Python code. It does not get the variables that the user passes."""

    code: str
    seconds: float
    build: BuildMode | None = None


Request = Union[TestRequest, CommandRequest, SnippetRequest]

_REQUEST_BY_KIND: dict[str, type[Request]] = {
    cls.__name__: cls for cls in (TestRequest, CommandRequest, BuildRequest, SnippetRequest)
}


# For the fields that JSON cannot represent, other than flat tuples.
def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if type(value) is list else value


_DECODER_BY_FIELD: dict[str, Callable[[Any], object]] = {
    "mode": {mode.value: mode for mode in Mode}.__getitem__,
    "build": BuildMode,
    "select": lambda rows: tuple(TestSelector(*row) for row in rows),
    "skip": lambda rows: tuple(TestSelector(*row) for row in rows),
    "edits": lambda rows: tuple(CodeEdit(row[0], tuple(row[1]), *row[2:]) for row in rows),
    "probe": lambda row: ProbeRequest(*map(_as_tuples, row)),
    "project": lambda fields: from_json(ProjectConfig, fields),
    "request": lambda tagged: from_json(_REQUEST_BY_KIND[tagged[0]], tagged[1]),
}


def request_to_json(request: Request) -> tuple[str, dict[str, Any]]:
    """Return a request's kind and fields, ready for a JSON encoder."""
    return type(request).__name__, vars(request)


def request_from_json(tagged: list[Any]) -> Request:
    """Return the request that `request_to_json` was given."""
    kind, fields = tagged
    return from_json(_REQUEST_BY_KIND[kind], fields)


def from_json(cls: type[T], fields: dict[str, Any]) -> T:
    """Return a dataclass made from a trusted JSON object that has all of its fields.

    This bypasses `__init__`, as unpickling does. A fork server decodes each job, and after a fork
    it pays for every page that it touches: `__init__` would touch about one for each field.
    """
    instance = object.__new__(cls)
    values = instance.__dict__
    for name, value in fields.items():
        if value and name in _DECODER_BY_FIELD:
            value = _DECODER_BY_FIELD[name](value)
        elif type(value) is list:
            value = tuple(value)
        values[name] = value
    return instance
