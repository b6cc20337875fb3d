"""Helpers for running requests on small projects."""

from contextlib import closing
from textwrap import dedent

from repairer.patch.patch import Patch
from repairer.verification.execution import code_edits
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Project
from repairer_sandboxes.messages import Mode, SnippetRequest, TestRequest, TestSelector
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.protocol import MB, Limits, SandboxLayout

ROOT = "/srv/some project"
LIMITS = Limits(memory_bytes=512 * MB, disk_bytes=32 * MB, processes=96)
LONG_SECONDS = 60


class Playback:
    """A sandbox that, each time it is started, sends the same bytes and exits."""

    name = environment = fingerprint = "playback"
    layout = SandboxLayout("/project", {})

    def __init__(self, chunks):
        self.chunks = chunks
        self.starts = 0

    def start(self, python_arguments, tree_bytes):
        self.starts += 1
        return PlaybackChannel([b'E{"output": "3.11"}\n', *self.chunks])


class PlaybackChannel:
    layout = Playback.layout

    def __init__(self, chunks):
        self.chunks = chunks
        self.closed = False

    def receive(self, seconds):
        return self.chunks.pop(0) if self.chunks else b""

    def error_output(self):
        return "Killed"

    def send(self, data): ...

    def close(self):
        self.closed = True


def encoded(files):
    return {path: dedent(text).lstrip("\n").encode() for path, text in files.items()}


def open_pool(sandbox, files, **fields):
    return closing(Pool(sandbox, Project(encoded(files), import_roots=(".",), **fields), size=1))


def run_suite(pool, contents=None, **options):
    defaults = {"mode": Mode.NEW_PROCESS, "test_seconds": LONG_SECONDS, "detail": True}
    return pool.run(
        TestRequest(startup_seconds=LONG_SECONDS, **defaults | options), contents or {}, Cancel()
    )


def run_patched(
    pool, test, changed, mode=Mode.COLLECTED_FORK, seconds=LONG_SECONDS, cancel=None, **options
):
    """Run one test on changed files, swapping code where the change allows it."""
    contents, files = encoded(changed), pool.project.files
    edits = code_edits(Patch.between(files, contents), files)
    if edits is None and mode is Mode.COLLECTED_FORK:
        mode = Mode.UNCOLLECTED_FORK
    request = TestRequest(
        mode=mode,
        startup_seconds=LONG_SECONDS,
        select=(TestSelector(test, 0, seconds),),
        edits=edits or (),
        **options,
    )
    return pool.run(request, contents, cancel or Cancel())


def snippet(pool, code, contents=None):
    request = SnippetRequest(dedent(code), LONG_SECONDS)
    return pool.run(request, contents or {}, Cancel()).exit_info.output.strip()


def outcomes(run):
    return {report.id.rpartition("::")[2]: report.outcome for report in run.reports}
