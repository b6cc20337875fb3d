"""Running jobs on small projects."""

from contextlib import closing
from textwrap import dedent

from repairer.patch.patch import Patch
from repairer.verification.execution import code_edits
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Project
from repairer_sandboxes.messages import SnippetRequest, TestRequest, TestSelector
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.protocol import MB, Limits

ROOT = "/srv/some project"
LIMITS = Limits(memory_bytes=512 * MB, disk_bytes=32 * MB, processes=96)
PATIENT = 60


def encoded(files):
    return {path: dedent(text).lstrip("\n").encode() for path, text in files.items()}


def open_pool(sandbox, files, **fields):
    return closing(Pool(sandbox, Project(encoded(files), import_roots=(".",), **fields), size=1))


def run_suite(pool, contents=None, **options):
    defaults = {"mode": "fresh", "test_seconds": PATIENT, "detail": True}
    return pool.run(
        TestRequest(startup_seconds=PATIENT, **defaults | options), contents or {}, Cancel()
    )


def run_patched(pool, test, changed, mode="warm", seconds=PATIENT, cancel=None, **options):
    """Runs one test on changed files, swapping code where the change allows it."""
    contents, files = encoded(changed), pool.project.files
    edits = code_edits(Patch.between(files, contents), files)
    job = TestRequest(
        mode="cold" if edits is None and mode == "warm" else mode,
        startup_seconds=PATIENT,
        select=(TestSelector(test, 0, seconds),),
        edits=edits or (),
        **options,
    )
    return pool.run(job, contents, cancel or Cancel())


def snippet(pool, code, contents=None):
    request = SnippetRequest(dedent(code), PATIENT)
    return pool.run(request, contents or {}, Cancel()).exit_info.output.strip()


def outcomes(run):
    return {report.id.rpartition("::")[2]: report.outcome for report in run.reports}
