"""Tests that replace what the in-sandbox runner uses get the same reports as any others."""

from pathlib import Path

import pytest

from repairer_sandboxes.environment import find_environment
from tests.sandboxes.helpers import ROOT, open_pool, outcomes, run_patched, run_suite
from tests.support.environments import make_venv

LIBRARIES = (
    "freezegun",
    "python-dateutil",
    "time-machine",
    "pyfakefs",
    "gevent",
    "greenlet",
    "zope.event",
    "zope.interface",
)
PRICE = "def price(n):\n    return n * 3\n"
MODULE = """
import os, signal, sys
from contextlib import ExitStack
from unittest import mock
import pytest
from shop_{name} import price

def broken(*names):
    stack = ExitStack()
    for name in names:
        stack.enter_context(mock.patch(name, side_effect=OSError(name)))
    return stack

@pytest.fixture(autouse=True, scope="module")
def replaced(request):
    {fixture}

def test_first(): assert price(1) == 2
def test_second(): assert price(0) == 0
def test_last(): pass
"""
FIXTURES = {
    "freezegun": "with __import__('freezegun').freeze_time('1969-03-04'): yield",
    "time_machine": "with __import__('time_machine').travel(0, tick=False): yield",
    "pyfakefs": "request.getfixturevalue('fs_module')",
    "clock": "with broken('time.monotonic', 'time.clock_gettime', 'time.thread_time'): yield",
    "output": "with broken('os.write', 'os.read', 'json.dumps', 'json.loads'): yield",
    "files": "with broken('builtins.open', 'tokenize.open', 'os.listdir', 'os.lstat'): yield",
    "tracing": "with broken('sys.settrace', 'sys.setprofile', 'threading.settrace'): yield",
    "process": "with broken('os.getpid', 'os._exit', 'os.kill', 'os.waitpid'): yield",
    "signals": "with broken('signal.signal', 'signal.setitimer'): yield",
    "directory": "os.chdir('/'); yield; os.chdir(request.config.rootpath)",
    "environment": "with mock.patch.dict(os.environ, clear=True): yield",
    "modules": "[sys.modules.pop(name) for name in list(sys.modules) if name[:4] == '_rep']",
    "descriptors": "os.closerange(3, 1024)",
    "gevent": "__import__('gevent.monkey').monkey.patch_all()",  # Last: nothing undoes it.
}
FILES = {f"shop_{name}.py": PRICE for name in FIXTURES} | {
    f"test_{name}.py": MODULE.format(name=name, fixture=code) for name, code in FIXTURES.items()
}


@pytest.fixture(scope="module")
def pool(make_sandbox, quickest_sandbox, tmp_path_factory):
    python = make_venv(tmp_path_factory.mktemp("libraries") / "venv", *LIBRARIES)
    sandbox = make_sandbox(quickest_sandbox, find_environment(Path(ROOT), str(python), {}))
    # pytest's own use of descriptors does not survive their closing.
    arguments = ("--capture=sys", "-p", "no:faulthandler", *(f"test_{n}.py" for n in FIXTURES))
    with open_pool(sandbox, FILES, test_args=arguments) as pool:
        yield pool


@pytest.fixture(scope="module")
def whole_suite(pool):
    return run_suite(pool, coverage="full", observe=True, loaded_modules=True)


@pytest.mark.parametrize("name", FIXTURES)
def test_reports_are_complete(name, whole_suite):
    reports = [r for r in whole_suite.reports if r.id.startswith(f"test_{name}.py")]
    assert [report.outcome for report in reports] == ["failed", "passed", "passed"]
    assert all(0 < report.seconds < 60 for report in reports)
    assert reports[0].failure.frames[0].source == "def test_first(): assert price(1) == 2"
    assert reports[0].lines[f"shop_{name}.py"] == reports[1].lines[f"shop_{name}.py"] == "4"
    assert whole_suite.exit_info.finished
    assert not whole_suite.unreadable


@pytest.mark.parametrize("name", FIXTURES)
def test_candidates_are_screened(name, pool):
    for factor, outcome in (("4", "failed"), ("5", "failed"), ("2", "passed")):
        changed = {f"shop_{name}.py": PRICE.replace("3", factor)}
        run = run_patched(
            pool, f"test_{name}.py::test_first", changed, limit_cpu_time=True, screen=True
        )
        assert outcomes(run) == {"test_first": outcome}
        assert run.exit_info.finished
