"""What a sandbox is asked to do, and what comes of it."""

from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from repairer_sandboxes.reports import (
    Behaviour,
    Collection,
    CommandResult,
    Failure,
    LoadedModules,
    Observations,
    TestReport,
)

Mode = Literal["warm", "cold", "fresh"]
"""From the quickest to the surest: see `guest.worker`. A job falls back where it must."""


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
