"""The requests that a sandbox takes and the responses that it gives.

A response comes from untrusted code, so it is validated and only ever used as data. The requests
are defined in `guest.requests`, because the code inside the sandbox uses them too.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NewType
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, fromstring

from msgspec import Meta, Struct

from repairer_sandboxes.guest.requests import (
    STARTUP,
    BuildMode,
    CodeEdit,
    CommandRequest,
    Mode,
    ProbeRequest,
    Request,
    SnippetRequest,
    TestRequest,
    TestSelector,
)

__all__ = [
    "STARTUP",
    "Behaviour",
    "BuildMode",
    "Call",
    "CallOutcome",
    "CodeEdit",
    "Collection",
    "CommandRequest",
    "CommandResult",
    "DoctestMismatch",
    "ExitInfo",
    "Failure",
    "Frame",
    "LineMask",
    "LoadedModules",
    "Mismatch",
    "Mode",
    "Observations",
    "Outcome",
    "Probe",
    "ProbeRequest",
    "Request",
    "Response",
    "Seed",
    "SeenTypes",
    "SnippetRequest",
    "TestId",
    "TestReport",
    "TestRequest",
    "TestSelector",
]

TestId = NewType("TestId", str)


"""The id of a test, or of a file or directory that could not be collected."""

Outcome = Literal["passed", "failed", "skipped", "xfailed", "timeout", "crashed"]

LineMask = Annotated[str, Meta(pattern=r"\A[0-9a-f]+\Z", max_length=1 << 20)]
"""A file's line numbers as the bits of a hexadecimal number."""


class Frame(Struct, frozen=True, omit_defaults=True):
    """A traceback frame in the repository."""

    path: str  # Relative to the snapshot's root.
    line: int
    function: str
    source: str = ""
    values: dict[str, str] = {}  # The reprs of its local variables.


class Failure(Struct, frozen=True, omit_defaults=True):
    """Why a test failed, or why a file does not compile."""

    kind: str  # The exception's class name, or Timeout or Crash.
    message: str
    frames: tuple[Frame, ...] = ()  # Outermost first. A SyntaxError's last is the broken line.
    compared: tuple[str, str, str] | None = None  # A failed assertion: repr, operator, repr.
    output: str = ""  # The end of what the test printed.
    # A connection failed during the test, and none succeeded. On the host's network, this
    # counts those of other programs too.
    connection_failed: bool = False
    raised_in: str = ""  # The module outside the repository that the last frame had called.
    # For a missing attribute or a method's warning: the object's class, then its bases.
    receiver_classes: tuple[str, ...] = ()


class TestReport(Struct, frozen=True, omit_defaults=True):
    """The result of one test, or of one file that could not be collected."""

    id: TestId
    outcome: Outcome
    seconds: Annotated[float, Meta(ge=0, le=1e9)] = 0.0
    failure: Failure | None = None
    lines: dict[str, LineMask] = {}  # The covered lines of each file.
    collector: bool = False  # Whether this is a file's report, not a test's.
    skipped_subtests: int = 0
    has_borrowed_lines: bool = False  # It was not traced, and has another case's lines.

    @property
    def failed(self) -> bool:
        return self.outcome in ("failed", "timeout", "crashed")


class CommandResult(Struct, frozen=True):
    """The result of a shell command."""

    command: str
    status: int | None  # None if it ran out of time.
    output: str  # Its start and its end, with the project's paths made relative.
    seconds: Annotated[float, Meta(ge=0, le=1e9)]
    files: dict[str, bytes] = {}  # The request's `fetch`, by path.
    results: tuple[bytes, ...] = ()  # The files that match the request's `results`.
    is_build: bool = False


class SeenTypes(Struct, frozen=True):
    """The types that one function's variables had while tests ran."""

    path: str
    first_line: int  # The function's, decorators included.
    types_by_name: dict[str, tuple[str, ...]]  # Locals, `self.attribute`, and `return`.


class Observations(Struct, frozen=True, omit_defaults=True):
    """The types that were seen while tests ran."""

    functions: tuple[SeenTypes, ...] = ()
    # Types go by their bare class names. A member that can be called ends in "()".
    members_by_type: dict[str, tuple[str, ...]] = {}


class Collection(Struct, frozen=True):
    """The tests that were collected."""

    ids: tuple[TestId, ...] = ()  # In the order in which they run.
    # The path for each id's file part, which is relative to pytest's rootdir.
    files: dict[str, str] = {}
    doctested: tuple[str, ...] = ()  # File parts of source modules that hold only doctests.
    excluded: tuple[str, ...] = ()  # File parts that are skipped or deselected as a whole.


class LoadedModules(Struct, frozen=True):
    """The modules and plugins that were loaded by the end of a test run."""

    pytest: str = ""  # Its version.
    standard_modules: tuple[str, ...] = ()  # And pytest's installed plugins.
    installed_modules: tuple[str, ...] = ()  # Top-level names, from outside the snapshot.
    plugin_files: tuple[str, ...] = ()
    costly_fixtures: dict[str, Annotated[float, Meta(ge=0, le=1e9)]] = {}  # Seconds, by name.


class CallOutcome(Struct, frozen=True):
    """How a call ended."""

    end: Literal["returned", "raised", "hung"]
    value: str = ""  # The result's repr, or the exception's class. A constructor has no result.
    mutated: tuple[str, ...] = ()  # The parameters whose list, set or dict it changed.
    state: str = ""  # A checksum of the arguments afterwards, if a repeated call changed them.
    is_deliberate: bool = False  # A `raise` statement of the project's raised the exception.
    raised_in: str = ""  # The name of the project's innermost function.


class Call(Struct, frozen=True):
    """A call that a test made."""

    text: str
    test: TestId
    path: str
    module: str
    function: str
    literals: tuple[str, ...]  # The reprs of the arguments that could be written as literals.
    is_plain: bool  # All of them could.
    is_direct: bool  # A target's own code made it.
    is_changed: bool  # The function is one that the patch changes.
    is_readable: bool
    outcome: CallOutcome | None  # None for a generator.
    reaches_outside: bool = False  # It opened a file or had a side effect.


class Probe(Struct, frozen=True):
    """A test's call, repeated with one argument varied."""

    text: str
    parameter: str  # The one that was varied, or `parameter.attribute`.
    is_readable: bool
    outcome: CallOutcome


class Seed(Struct, frozen=True):
    """A test's call that was repeated after the tests: as it was, varied, and as it was again."""

    outcome: CallOutcome
    probes: dict[str, Probe]
    repeated: CallOutcome | None


class Behaviour(Struct, frozen=True):
    """What differential testing saw. Equal keys in two runs stand for the same call."""

    calls: dict[str, Call] = {}
    seeds: dict[str, Seed] = {}  # By the key of the call.
    probed_lines: dict[str, frozenset[int]] = {}  # The changed functions' lines that probes ran.
    reads: tuple[tuple[str, str, int], ...] = ()  # A file, and the path and line that opened it.


class Mismatch(Struct, frozen=True):
    """The values that an instrumented assertion compared when it failed."""

    id: TestId
    assertion: Annotated[int, Meta(ge=0)]  # The number that the host gave it.
    operands: tuple[str, str]  # As Python expressions.
    repetition: int = 0  # How often the test had run this assertion before.
    frames: tuple[Frame, ...] = ()  # Innermost first, with their variables as expressions.
    row_by_parameter: dict[str, int] = {}  # Indexes into the tables of `parametrize`.
    follows_crash: bool = False  # The test holds the result of a command or request that crashed.


class DoctestMismatch(Struct, frozen=True):
    """A doctest example that printed something else than it expects."""

    id: TestId
    path: str
    line: int
    source: str
    expected: str
    actual: str


class ExitInfo(Struct, frozen=True):
    """How a request ended."""

    mode: Mode = Mode.NEW_PROCESS
    declined: str = ""  # Why a faster mode was not used.
    finished: bool = False  # False if the process died or was killed on the way.
    status: int | None = None
    output: str = ""  # Its end, for a snippet or a request with `detail`.
    seconds: float = 0.0
    cut_short: bool = False  # Something was killed, and could not clean up.
    lost: tuple[str, ...] = ()  # The paths, in hexadecimal, that a test changed or deleted.


@dataclass
class Response:
    """All that a sandbox sent for one request."""

    reports: list[TestReport] = field(default_factory=list)
    collection: Collection | None = None  # None in a collected fork, or if pytest stopped sooner.
    not_compiling: Failure | None = None
    imported: dict[str, str] = field(default_factory=dict)  # As `TestReport.lines`.
    observations: Observations = field(default_factory=Observations)
    behaviour: Behaviour = field(default_factory=Behaviour)
    loaded_modules: LoadedModules = field(default_factory=LoadedModules)
    mismatches: list[Mismatch] = field(default_factory=list)
    doctest_mismatches: list[DoctestMismatch] = field(default_factory=list)
    snapshot_files: dict[str, str] = field(default_factory=dict)  # What the plugins wrote, by path.
    warnings: list[str] = field(default_factory=list)
    # The compiled code that the run used, by its key. It is empty if the project has it already.
    bytecode: dict[str, bytes] = field(default_factory=dict)
    # The command, or a build that failed.
    command_results: list[CommandResult] = field(default_factory=list)
    slow_test: str = ""  # While the request runs: a test or file that is taking a long time.
    reused_fork: bool = False  # An earlier candidate may have left something in the process.
    unreadable: list[str] = field(default_factory=list)  # Why messages could not be decoded.
    exit_info: ExitInfo = field(default_factory=ExitInfo)


class _WithoutDoctype(TreeBuilder):
    def doctype(self, name: str, pubid: str | None, system: str | None) -> None:
        raise ValueError("a document type can declare entities, and no test runner writes one")


def parse_xml(data: bytes) -> Element | None:
    """Return the root element, or None if the XML is malformed or declares a document type."""
    try:
        return fromstring(data, XMLParser(target=_WithoutDoctype()))
    except (SyntaxError, ValueError, LookupError):
        return None
