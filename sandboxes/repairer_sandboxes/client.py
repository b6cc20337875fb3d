"""The host's end of one sandbox: starts the guest, loads a snapshot and sends requests."""

import json
import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from importlib.resources import files
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import Any

import msgspec

from repairer_sandboxes import messages
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.guest import wire
from repairer_sandboxes.masking import VariableMasker
from repairer_sandboxes.messages import (
    BuildMode,
    CommandRequest,
    ExitInfo,
    Mode,
    Request,
    Response,
    SnippetRequest,
    TestRequest,
)
from repairer_sandboxes.protocol import MB, Sandbox, SandboxDied, SandboxLayout

# Reads the guest's sources from a pipe, makes them importable, and runs the named module.
# Short, plain and valid in old Pythons, so that one that is too old can say so.
BOOT = """\
import sys
if sys.version_info < (3, 8): sys.exit("Python 3.8 or later is needed")
if sys.path[0] == "": del sys.path[0]
import importlib.machinery, json, os
def read(size, data=b""):
    while len(data) < size: data += os.read(int(sys.argv[2]), size - len(data)) or sys.exit()
    return data
head = read(10); body = read(int(head)); sources = json.loads(body)
class Guest:
    def find_spec(self, name, path=None, target=None):
        if name in sources:
            return importlib.machinery.ModuleSpec(name, self, is_package="." not in name)
    def get_source(self, name): return sources[name]
    def create_module(self, spec): pass
    def exec_module(self, module):
        name = module.__name__
        exec(compile(sources[name], "<%s>" % name, "exec"), vars(module))
sys.meta_path.append(Guest())
importlib.import_module("_repairer." + sys.argv[1]).main(sources["boot"], head + body)
"""

# Isolated and without `site`: the supervisor runs nothing that is installed.
PYTHON_ARGUMENTS = ("-I", "-S", "-B", "-c", BOOT, "supervisor", "0")

Contents = Mapping[str, bytes | None]
"""What a patch makes of the files that it changes; None deletes one."""

_Entry = tuple[str, str, bytes]

JOB_NUMBER = "{job}"  # In a passed variable, it becomes the sandbox's number, from 0.
PROJECT_ROOT = "{root}"  # In a project's variable, it becomes the project's folder.

_CONFIGURED = (
    *("test_args", "import_roots", "preload", "startup_seconds", "build_command"),
    *("command_seconds", "services", "costly_fixtures", "prepared_tests", "hash_seed"),
)
_START_SECONDS = 60
_SILENCE_MARGIN_SECONDS = 30  # The guest keeps the deadlines; this only backs it up.
_MAX_JOB_BYTES = 1024 * MB  # Of reports from one job.
_FILES_IN_A_MESSAGE = 64
_BLOCK_BYTES = 4096
_GIT_DIRECTORIES = ("refs/heads", "refs/tags")  # git needs them even when they are empty.
_DECODING_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


# Getting the guest's code into an interpreter without putting a file where a test can reach it.


@cache
def guest_sources() -> bytes:
    sources = {"boot": BOOT}
    for file in files("repairer_sandboxes.guest").iterdir():
        if file.name.endswith(".py"):
            name = f"_repairer.{file.name.removesuffix('.py')}".removesuffix(".__init__")
            sources[name] = file.read_text(encoding="utf-8")
    body = json.dumps(sources).encode()
    return b"%010d" % len(body) + body


# The host's end of one sandbox: it loads a snapshot, then runs jobs on patched copies of it.


@dataclass(frozen=True)
class GitRepository:
    """A git repository for the sandbox."""

    prefix: str  # The project's directory within it, such as `lib/`, or "".
    files: Mapping[str, bytes]  # By their paths within `.git`.


@dataclass(frozen=True)
class Project:
    """What a sandbox is loaded with."""

    files: Mapping[str, bytes]
    size_bytes: int = 0
    executables: Collection[str] = ()
    links: Mapping[str, str] = field(default_factory=dict)
    empty_folders: Collection[str] = ()
    test_args: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)  # Literal values for the tests.
    import_roots: tuple[str, ...] = ()  # Folders of the snapshot that come first on `sys.path`.
    preload: tuple[str, ...] = ()  # Standard modules and plugins that the tests will import.
    startup_seconds: float = 60
    build_command: str = ""
    reset_command: str = ""  # Puts the services in order after a job was cut short.
    command_seconds: float = 600  # For each of those.
    services: bool = False  # Tests may keep state outside the sandbox.
    costly_fixtures: tuple[str, ...] = ()  # A warm server sets them up for `prepared_tests`.
    prepared_tests: tuple[str, ...] = ()
    hash_seed: int = 0  # Added to each job's seed.
    repository: GitRepository | None = None


class _Learned(msgspec.Struct):
    imported: dict[str, messages.LineMask] | None = None
    observations: messages.Observations | None = None
    behaviour: messages.Behaviour | None = None
    loaded_modules: messages.LoadedModules | None = None


class _Named(msgspec.Struct):
    id: str
    collector: bool = False


class SandboxClient:
    """Runs one job at a time. After SandboxDied it is of no more use."""

    def __init__(self, sandbox: Sandbox, project: Project, number: int = 0) -> None:
        self.python_version, self.number = "", number
        self._project = project
        self._buffer = bytearray()
        self._send_lock = threading.Lock()
        # Bytecode needs about as much room again as the source.
        tree_bytes = 2 * (project.size_bytes + _BLOCK_BYTES * len(project.files))
        tree_bytes += sum(map(len, project.repository.files.values())) if project.repository else 0
        self._channel = sandbox.start(PYTHON_ARGUMENTS, tree_bytes)
        layout = self._channel.layout
        self._git_entries: dict[str, _Entry] = {}
        if project.repository:
            layout, self._git_entries = _place_repository(project.repository, layout)
        passed = {
            name: text.replace(JOB_NUMBER, str(number)) for name, text in layout.passed.items()
        }
        # pytest-django adds this to its database's name, which keeps us out of the user's own.
        suffix = {"TOX_PARALLEL_ENV": f"repairer{number}"} if project.services else {}
        own = {
            name: text.replace(PROJECT_ROOT, layout.root)
            for name, text in project.variables.items()
        }
        self._layout = replace(layout, passed=passed, env={**own, **layout.env, **suffix})
        self._mask = VariableMasker(passed)

    def load(self) -> None:
        layout, project = json.dumps(asdict(self._layout)), self._project
        self._send(guest_sources() + layout.encode() + b"\n")
        self.python_version = self._receive(_START_SECONDS).exit_info.output[:20]
        self.configure(project)
        self._put(chain(project.files, project.links, project.empty_folders, self._git_entries))

    def configure(self, project: Project) -> None:
        """Takes on all of the project but its files."""
        self._project = project
        fields = {name: getattr(project, name) for name in _CONFIGURED}
        self._request("configure", [], json.dumps(fields).encode())

    def run(
        self,
        job: Request,
        contents: Contents,
        cancel: Cancel,
        on_progress: Callable[[Response], None] | None = None,
    ) -> Response:
        entries = [(n, "gone" if d is None else "file", d or b"") for n, d in contents.items()]
        fields = _wire_fields(job)
        limits = [self._project.startup_seconds, fields["startup_seconds"], fields["test_seconds"]]
        limits += [self._project.command_seconds] if job.build else []
        silence = 2 * max(limits + [choice.seconds for choice in fields["select"] or ()])
        cancel.check()
        self._request("run", entries, msgspec.json.encode(fields))
        with cancel.calling(self._abort):
            run = self._receive(silence + _SILENCE_MARGIN_SECONDS, on_progress)
        with suppress(ValueError):
            self._put([os.fsdecode(bytes.fromhex(name)) for name in run.exit_info.lost])
        cancel.check()
        # It had lost files.
        if (
            isinstance(job, TestRequest)
            and run.exit_info.declined
            and run.exit_info.mode == job.mode == Mode.COLLECTED_FORK
        ):
            return self.run(replace(job, mode=Mode.UNCOLLECTED_FORK), contents, cancel, on_progress)
        if self._mask:
            return Response(
                **{name: self._mask.field(name, part) for name, part in vars(run).items()}
            )
        return run

    def close(self) -> None:
        self._channel.close()

    def _abort(self) -> None:
        with suppress(SandboxDied):
            self._request("abort", [])

    def _put(self, names: Iterable[str]) -> None:
        entries = self._entries(names)
        while batch := list(islice(entries, _FILES_IN_A_MESSAGE)):
            self._request("put", batch)

    def _entries(self, names: Iterable[str]) -> Iterator[_Entry]:
        project = self._project
        for name in names:
            if name in project.files:
                kind = "executable" if name in project.executables else "file"
                yield name, kind, project.files[name]
            elif name in project.links:
                yield name, "link", os.fsencode(project.links[name])
            elif name in project.empty_folders:
                yield name, "folder", b""
            elif name in self._git_entries:
                yield self._git_entries[name]

    def _request(self, action: str, entries: list[_Entry], job: bytes = b"null") -> None:
        listing = json.dumps([(name, kind, len(data)) for name, kind, data in entries]).encode()
        line = b'{"do":"%s","files":%s,"job":%s}\n' % (action.encode(), listing, job)
        self._send(b"".join([line, *(data for _, _, data in entries)]))

    def _send(self, data: bytes) -> None:
        try:
            with self._send_lock:
                self._channel.send(data)
        except OSError as error:
            with suppress(TimeoutError):
                self._channel.receive(1)  # Its last words may be on their way.
            raise self._died("it closed its input") from error

    def _receive(
        self, silence: float, on_progress: Callable[[Response], None] | None = None
    ) -> Response:
        run, received = Response(), 0
        while True:
            chunk = self._next_chunk(silence)
            received += len(chunk)
            self._buffer += chunk
            if received > _MAX_JOB_BYTES or len(self._buffer) > 2 * wire.MAX_LINE_BYTES:
                raise self._died("it sent too much")
            if b"\n" not in chunk:
                continue
            *lines, self._buffer = self._buffer.split(b"\n")
            for line in lines:
                if _absorb(run, bytes(line[:1]), line[1:]):
                    return run
            if on_progress:
                if self._mask:
                    run.slow_test = self._mask.field("id", run.slow_test)
                on_progress(run)

    def _next_chunk(self, silence: float) -> bytes:
        try:
            chunk = self._channel.receive(silence)
        except TimeoutError:
            raise self._died(f"it was silent for {silence:.0f} s") from None
        if not chunk:
            raise self._died("it exited")
        return chunk

    def _died(self, how: str) -> SandboxDied:
        last_words = self._channel.complaints().strip().rpartition("\n")[2]
        return SandboxDied(last_words or how)


def _wire_fields(request: Request) -> dict[str, Any]:
    """Return the request in the form that the guest reads."""
    fields = {**vars(TestRequest(Mode.NEW_PROCESS, 0)), "command": "", **vars(request)}
    fields["edits"] = [edit._asdict() for edit in fields["edits"]]
    if request.build is BuildMode.UNPATCHED:
        fields["build"] = "standing"
    if isinstance(request, SnippetRequest):
        fields.update(snippet=request.code, detail=True, startup_seconds=request.seconds)
    elif isinstance(request, CommandRequest):
        fields["startup_seconds"] = request.seconds
    return fields


def _place_repository(
    repository: GitRepository, layout: SandboxLayout
) -> tuple[SandboxLayout, dict[str, _Entry]]:
    """Returns the layout to use, and the contents of `.git` by their paths from the project."""
    root, prefix = PurePosixPath(layout.root), PurePosixPath(repository.prefix)
    if not f"{root}/".endswith(f"/{repository.prefix}"):  # The copy is not at its own path.
        root /= prefix
    depth = len(prefix.parts)
    if depth and not root.parents[depth - 1].is_relative_to(layout.scratch[0]):
        return layout, {}  # The top of the repository is not writable.
    git = "../" * depth + ".git"
    entries: list[_Entry] = [(f"{git}/{name}", "folder", b"") for name in _GIT_DIRECTORIES]
    entries += [(f"{git}/{name}", "file", data) for name, data in repository.files.items()]
    return replace(layout, root=str(root)), {entry[0]: entry for entry in entries}


def _absorb(run: Response, tag: bytes, body: bytearray) -> bool:
    """Adds a message to the run, and returns whether it was the last."""
    decode = msgspec.json.decode
    try:
        if tag == wire.REPORT:
            run.reports.append(decode(body, type=messages.TestReport))
        elif tag == wire.COLLECTED:
            run.collection = decode(body, type=messages.Collection)
        elif tag == wire.NOT_COMPILING:
            run.not_compiling = decode(body, type=messages.Failure)
        elif tag == wire.RAN:
            run.command_results.append(decode(body, type=messages.CommandResult))
        elif tag == wire.LEARNED:
            learned = decode(body, type=_Learned)
            run.imported = learned.imported or run.imported
            run.observations = learned.observations or run.observations
            run.behaviour = learned.behaviour or run.behaviour
            run.loaded_modules = learned.loaded_modules or run.loaded_modules
        elif tag == wire.SLOW:
            run.slow_test = decode(body, type=str)
        elif tag == wire.REUSED:
            run.reused_fork = True
        elif tag == wire.ENDED:
            run.exit_info = decode(body, type=ExitInfo)
    except _DECODING_ERRORS as error:
        run.unreadable.append(str(error))
        if tag == wire.REPORT:
            _fail_unreadable_test(run, body, error)
    return tag == wire.ENDED


def _fail_unreadable_test(run: Response, body: bytearray, error: Exception) -> None:
    """Counts a test as crashed if its report cannot be decoded but still names it."""
    with suppress(*_DECODING_ERRORS):
        test = msgspec.json.decode(body, type=_Named)
        failure = messages.Failure("Crash", f"repairer could not read the test's report: {error}")
        run.reports.append(
            messages.TestReport(
                messages.TestId(test.id), "crashed", failure=failure, collector=test.collector
            )
        )
