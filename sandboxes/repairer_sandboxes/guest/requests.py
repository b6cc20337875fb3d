"""The requests that the host sends to a sandbox. Both sides use these definitions."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, Mapping, NamedTuple, Union

STARTUP = "(startup)"
"""The id of a failure before collection, such as a conftest file that cannot be imported."""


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
    home_links: Mapping[str, str] = field(default_factory=dict)  # Link targets, by name.
    home_files: Mapping[str, str] = field(default_factory=dict)  # File contents, by name.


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
    probe: tuple[tuple[str, str], ...] = ()  # Functions for differential testing: (path, name).
    loaded_modules: bool = False  # Report which modules and plugins were loaded.
    hash_seed: int = 0  # Only a new process can have another seed.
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
class SnippetRequest:
    """A request to run Python code. It does not get the variables that the user passes."""

    code: str
    seconds: float
    build: BuildMode | None = None


Request = Union[TestRequest, CommandRequest, SnippetRequest]
