"""The host's end of one sandbox: it starts the supervisor, loads a snapshot and sends requests."""

import json
import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache
from importlib.resources import files
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec

from repairer_sandboxes import messages
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.guest import wire
from repairer_sandboxes.guest.requests import ProjectConfig, SandboxLayout, request_to_json
from repairer_sandboxes.guest.wire import Action, EntryKind
from repairer_sandboxes.masking import VariableMasker
from repairer_sandboxes.messages import ExitInfo, Mode, Request, Response, TestRequest
from repairer_sandboxes.protocol import MB, Sandbox, SandboxDied

# Reads the sources of `guest` from a pipe, makes them importable as `_repairer`, and runs the named
# module. They are never written to a file, where a test could change them. A worker also gets them
# compiled. This script is valid in old Pythons, so that one that is too old can say so.
_BOOT = """\
import sys
if sys.version_info < (3, 8): sys.exit("Python 3.8 or later is needed")
# A namespace package that a `.pth` file made finds its other parts only when sys.path changes.
for module in list(sys.modules.values()): list(getattr(module, "__path__", ()))
if sys.path[0] == "": del sys.path[0]
import importlib.machinery, json, marshal, os
def read(size, data=b""):
    while len(data) < size: data += os.read(int(sys.argv[2]), size - len(data)) or sys.exit()
    return data
class Guest:
    sources = json.loads(read(int(read(10))))
    code = marshal.loads(read(int(read(10)))) if sys.argv[1] == "worker" else {}
    def find_spec(self, name, path=None, target=None):
        if name in self.sources:
            return importlib.machinery.ModuleSpec(name, self, is_package="." not in name)
    def get_source(self, name): return self.sources[name]
    def get_code(self, name):
        if name not in self.code:
            self.code[name] = compile(self.sources[name], "<%s>" % name, "exec")
        return self.code[name]
    def create_module(self, spec): pass
    def exec_module(self, module): exec(self.get_code(module.__name__), vars(module))
sys.meta_path.append(Guest())
importlib.import_module("_repairer." + sys.argv[1]).main()
"""

# Isolated and without `site`, so that the supervisor runs nothing that is installed.
_PYTHON_ARGUMENTS = ("-I", "-S", "-B", "-c", _BOOT, "supervisor", "0")

Contents = Mapping[str, bytes | None]
"""The new contents of the files that a patch changes. None deletes a file."""

ProgressListener = Callable[[Response], None]
"""A function that is called with the incomplete response whenever more of it arrives."""

JOB_NUMBER = "{job}"  # In a passed variable, this becomes the sandbox's number, from 0.
PROJECT_ROOT = "{root}"  # In a project's variable, this becomes the project's directory.

_START_SECONDS = 60
_SILENCE_MARGIN_SECONDS = 30  # The supervisor enforces the deadlines; this is only a backup.
_MAX_RESPONSE_BYTES = 1024 * MB
_FILES_PER_MESSAGE = 64
_BLOCK_BYTES = 4096
_GIT_DIRECTORIES = ("refs/heads", "refs/tags")  # git needs them even when they are empty.
_DECODING_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


@dataclass(frozen=True)
class GitRepository:
    """A git repository for the sandbox."""

    prefix: str  # The project's directory within it, such as `lib/`, or "".
    files: Mapping[str, bytes]  # By their paths within `.git`.


@dataclass(frozen=True)
class _ProjectFiles:
    files: Mapping[str, bytes]
    size_bytes: int = 0
    executables: Collection[str] = ()
    links: Mapping[str, str] = field(default_factory=dict)
    empty_folders: Collection[str] = ()
    repository: GitRepository | None = None


@dataclass(frozen=True)
class Project(ProjectConfig, _ProjectFiles):
    """What a sandbox is loaded with: a snapshot's files, and how to build and test them."""

    variables: Mapping[str, str] = field(default_factory=dict)  # Literal values for the tests.
    reset_command: str = ""  # Resets the services after a request was cut short.
    bytecode: Mapping[str, bytes] = field(default_factory=dict)  # See `guest.bytecode`.

    @property
    def config(self) -> dict[str, object]:
        """The fields of `ProjectConfig`."""
        return {each.name: getattr(self, each.name) for each in fields(ProjectConfig)}


class _Entry(NamedTuple):
    """A file, link or directory to send, by its path from the project's root."""

    name: str
    kind: EntryKind
    data: bytes = b""


class SandboxClient:
    """A running sandbox that takes one request at a time. After SandboxDied it is unusable."""

    def __init__(self, sandbox: Sandbox, project: Project, number: int = 0) -> None:
        """Start the sandbox. Call `load` before the first request."""
        self.number = number
        self.python_version = ""
        self._project = project
        self._bytecode_keys: set[str] = set()  # Those that the supervisor has.
        self._buffer = bytearray()
        self._send_lock = threading.Lock()
        self._channel = sandbox.start(_PYTHON_ARGUMENTS, _disk_bytes(project))
        layout = self._channel.layout
        self._git_entries: dict[str, _Entry] = {}
        if project.repository:
            layout, self._git_entries = _place_repository(project.repository, layout)
        self._layout = _with_variables(layout, project, number)
        self._mask = VariableMasker(self._layout.passed)

    def load(self) -> None:
        """Send the supervisor's code, the configuration and the snapshot."""
        project = self._project
        self._send(_guest_sources() + json.dumps(asdict(self._layout)).encode() + b"\n")
        self.python_version = self._receive(_START_SECONDS).exit_info.output[:20]
        self._send_config()
        self._send_bytecode()
        self._put(chain(project.files, project.links, project.empty_folders, self._git_entries))

    def configure(self, project: Project) -> None:
        """Send what has changed of the project's configuration and bytecode."""
        if project is self._project:
            return
        before, self._project = self._project, project
        if before.config != project.config:
            self._send_config()
        self._send_bytecode()

    def run(
        self,
        request: Request,
        contents: Contents,
        cancel: Cancel,
        on_progress: ProgressListener | None = None,
    ) -> Response:
        """Run a request on the patched files. Raise Cancelled or SandboxDied."""
        entries = [
            _Entry(name, EntryKind.DELETED) if data is None else self._file_entry(name, data)
            for name, data in contents.items()
        ]
        cancel.check()
        self._send_message(Action.RUN, entries, msgspec.json.encode(request_to_json(request)))
        with cancel.calling(self._abort):
            response = self._receive(self._silence_limit(request), on_progress)
        exit_info = response.exit_info
        with suppress(ValueError):
            self._put([os.fsdecode(bytes.fromhex(name)) for name in exit_info.lost])
        cancel.check()
        if isinstance(request, TestRequest) and request.mode == Mode.COLLECTED_FORK:
            # The supervisor cannot fall back by itself while it lacks the files that were lost.
            needs_fallback = exit_info.declined and exit_info.mode is Mode.COLLECTED_FORK
            if needs_fallback:
                fallback = replace(request, mode=Mode.UNCOLLECTED_FORK)
                return self.run(fallback, contents, cancel, on_progress)
        if self._mask:
            masked = {name: self._mask.field(name, value) for name, value in vars(response).items()}
            return Response(**masked)
        return response

    def close(self) -> None:
        self._channel.close()

    def _silence_limit(self, request: Request) -> float:
        """Return the seconds without a message after which the sandbox counts as dead."""
        limits = [self._project.startup_seconds]
        if isinstance(request, TestRequest):
            limits += [request.startup_seconds, request.test_seconds]
            limits += [selector.seconds for selector in request.select or ()]
        else:
            limits.append(request.seconds)
        if request.build:
            limits.append(self._project.command_seconds)
        return 2 * max(limits) + _SILENCE_MARGIN_SECONDS

    def _abort(self) -> None:
        with suppress(SandboxDied):
            self._send_message(Action.ABORT, [])

    def _send_config(self) -> None:
        self._send_message(Action.CONFIGURE, [], json.dumps(self._project.config).encode())

    def _send_bytecode(self) -> None:
        bytecode = self._project.bytecode
        if keys := bytecode.keys() - self._bytecode_keys:
            self._bytecode_keys |= keys
            entries = [_Entry(key, EntryKind.FILE, bytecode[key]) for key in keys]
            self._send_message(Action.PUT_BYTECODE, entries)

    def _put(self, names: Iterable[str]) -> None:
        entries = self._entries(names)
        while batch := list(islice(entries, _FILES_PER_MESSAGE)):
            self._send_message(Action.PUT_FILES, batch)

    def _entries(self, names: Iterable[str]) -> Iterator[_Entry]:
        """Yield the snapshot's entries with these names. The sandbox may name any path."""
        project = self._project
        for name in names:
            if name in project.files:
                yield self._file_entry(name, project.files[name])
            elif name in project.links:
                yield _Entry(name, EntryKind.LINK, os.fsencode(project.links[name]))
            elif name in project.empty_folders:
                yield _Entry(name, EntryKind.DIRECTORY)
            elif name in self._git_entries:
                yield self._git_entries[name]

    def _file_entry(self, name: str, data: bytes) -> _Entry:
        is_executable = name in self._project.executables
        return _Entry(name, EntryKind.EXECUTABLE if is_executable else EntryKind.FILE, data)

    def _send_message(self, action: Action, entries: list[_Entry], body: bytes = b"null") -> None:
        listing = json.dumps([(name, kind, len(data)) for name, kind, data in entries]).encode()
        line = b'{"action":"%s","files":%s,"body":%s}\n' % (action.value.encode(), listing, body)
        self._send(b"".join([line, *(entry.data for entry in entries)]))

    def _send(self, data: bytes) -> None:
        try:
            with self._send_lock:
                self._channel.send(data)
        except OSError as error:
            with suppress(TimeoutError):
                self._channel.receive(1)  # Its error message may still be on the way.
            raise self._died("it closed its input") from error

    def _receive(
        self, silence_limit: float, on_progress: ProgressListener | None = None
    ) -> Response:
        """Read messages until the one that ends a response."""
        response = Response()
        received_bytes = 0
        while True:
            chunk = self._next_chunk(silence_limit)
            received_bytes += len(chunk)
            self._buffer += chunk
            if received_bytes > _MAX_RESPONSE_BYTES or len(self._buffer) > 2 * wire.MAX_LINE_BYTES:
                raise self._died("it sent too much")
            if b"\n" not in chunk:
                continue
            *lines, self._buffer = self._buffer.split(b"\n")
            for line in lines:
                tag = bytes(line[:1])
                _add_message(response, tag, line[1:])
                if tag == wire.ENDED:
                    return response
            if on_progress:
                if self._mask:
                    response.slow_test = self._mask.field("id", response.slow_test)
                on_progress(response)

    def _next_chunk(self, silence_limit: float) -> bytes:
        try:
            chunk = self._channel.receive(silence_limit)
        except TimeoutError:
            raise self._died(f"it was silent for {silence_limit:.0f} s") from None
        if not chunk:
            raise self._died("it exited")
        return chunk

    def _died(self, default_reason: str) -> SandboxDied:
        last_error_line = self._channel.error_output().strip().rpartition("\n")[2]
        return SandboxDied(last_error_line or default_reason)


@cache
def _guest_sources() -> bytes:
    """Return the modules of `guest` in the form that the boot script reads."""
    sources = {"boot": _BOOT}
    for file in files("repairer_sandboxes.guest").iterdir():
        if file.name.endswith(".py"):
            name = f"_repairer.{file.name.removesuffix('.py')}".removesuffix(".__init__")
            sources[name] = file.read_text(encoding="utf-8")
    return wire.with_length(json.dumps(sources).encode())


def _disk_bytes(project: Project) -> int:
    """Return the space that the project needs. Bytecode takes about as much as the source."""
    size = 2 * (project.size_bytes + _BLOCK_BYTES * len(project.files))
    if project.repository:
        size += sum(map(len, project.repository.files.values()))
    return size


def _with_variables(layout: SandboxLayout, project: Project, number: int) -> SandboxLayout:
    """Return the layout with the project's variables added and all placeholders filled in."""
    passed = {name: text.replace(JOB_NUMBER, str(number)) for name, text in layout.passed.items()}
    env = {
        name: text.replace(PROJECT_ROOT, layout.root) for name, text in project.variables.items()
    }
    env.update(layout.env)
    if project.services:
        # pytest-django adds this to its database's name, which keeps us out of the user's own.
        env["TOX_PARALLEL_ENV"] = f"repairer{number}"
    return replace(layout, passed=passed, env=env)


def _place_repository(
    repository: GitRepository, layout: SandboxLayout
) -> tuple[SandboxLayout, dict[str, _Entry]]:
    """Return the layout to use, and the contents of `.git` by their paths from the project."""
    root, prefix = PurePosixPath(layout.root), PurePosixPath(repository.prefix)
    if not f"{root}/".endswith(f"/{repository.prefix}"):  # The copy is not at its own path.
        root /= prefix
    depth = len(prefix.parts)
    if depth and not root.parents[depth - 1].is_relative_to(layout.scratch[0]):
        return layout, {}  # The top of the repository is not writable.
    git = "../" * depth + ".git"
    entries = [_Entry(f"{git}/{name}", EntryKind.DIRECTORY) for name in _GIT_DIRECTORIES]
    for name, data in repository.files.items():
        entries.append(_Entry(f"{git}/{name}", EntryKind.FILE, data))
    return replace(layout, root=str(root)), {entry.name: entry for entry in entries}


class _Findings(msgspec.Struct):
    imported: dict[str, messages.LineMask] | None = None
    observations: messages.Observations | None = None
    behaviour: messages.Behaviour | None = None
    loaded_modules: messages.LoadedModules | None = None
    mismatches: tuple[messages.Mismatch, ...] = ()
    doctest_mismatches: tuple[messages.DoctestMismatch, ...] = ()
    snapshot_files: dict[str, str] = {}
    warnings: tuple[str, ...] = ()
    bytecode: dict[str, bytes] = {}


class _ReportHeader(msgspec.Struct):
    id: messages.TestId
    collector: bool = False


def _add_message(response: Response, tag: bytes, body: bytearray) -> None:
    """Decode one untrusted message into the response."""
    decode = msgspec.json.decode
    try:
        if tag == wire.REPORT:
            response.reports.append(decode(body, type=messages.TestReport))
        elif tag == wire.COLLECTED:
            response.collection = decode(body, type=messages.Collection)
        elif tag == wire.NOT_COMPILING:
            response.not_compiling = decode(body, type=messages.Failure)
        elif tag == wire.COMMAND_RESULT:
            response.command_results.append(decode(body, type=messages.CommandResult))
        elif tag == wire.FINDINGS:
            findings = decode(body, type=_Findings)
            response.imported = findings.imported or response.imported
            response.observations = findings.observations or response.observations
            response.behaviour = findings.behaviour or response.behaviour
            response.loaded_modules = findings.loaded_modules or response.loaded_modules
            response.mismatches += findings.mismatches
            response.doctest_mismatches += findings.doctest_mismatches
            response.snapshot_files.update(findings.snapshot_files)
            response.warnings += findings.warnings
            response.bytecode.update(findings.bytecode)
        elif tag == wire.SLOW_TEST:
            response.slow_test = decode(body, type=str)
        elif tag == wire.REUSED_FORK:
            response.reused_fork = True
        elif tag == wire.ENDED:
            response.exit_info = decode(body, type=ExitInfo)
    except _DECODING_ERRORS as error:
        response.unreadable.append(str(error))
        if tag == wire.REPORT:
            _fail_unreadable_test(response, body, error)


def _fail_unreadable_test(response: Response, body: bytearray, error: Exception) -> None:
    """Count a test as crashed if its report cannot be decoded but still names it."""
    with suppress(*_DECODING_ERRORS):
        test = msgspec.json.decode(body, type=_ReportHeader)
        failure = messages.Failure("Crash", f"repairer could not read the test's report: {error}")
        response.reports.append(
            messages.TestReport(test.id, "crashed", failure=failure, collector=test.collector)
        )
