"""A broken environment is told from broken code, by real failures."""

import pytest

from repairer.run.setup import check_environment
from repairer.stops import Stop, StopReason
from repairer.verification.environment_errors import (
    EnvironmentFacts,
    check_started,
    missing_dependencies,
)
from repairer_sandboxes.messages import STARTUP, ExitInfo, Failure, Response
from repairer_sandboxes.messages import TestReport as Report

TESTS = """\
import socket
from importlib import metadata
from unittest import mock

import pytest


def test_declared_dependency():
    import shopp_client

def test_undeclared_dependency():
    import leftpad

def test_plugin_fixture(mocker):
    pass

async def test_async_plugin():
    pass

def test_project_not_installed():
    metadata.version("shop")

def test_system_library():
    import ctypes
    ctypes.CDLL("libnowhere.so.1")

def test_service():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        socket.create_connection(unheard.getsockname())


def test_misspelt_standard_module():
    import collection

def test_misspelt_own_module():
    import shop_clent

def test_own_module_without_its_package():
    import prices

def test_python_2_module():
    import ConfigParser

def test_retired_module():
    import urllib2

def test_missing_name():
    from shop_client import nothing

def test_fixture_out_of_reach(basket):
    pass

def test_assertion_that_quotes_an_error():
    assert "No module named 'leftpad'" == "Connection " + "reset"
"""
STAGED = """\
from unittest import mock

def test_staged_outage():
    mock.Mock(side_effect=ConnectionRefusedError(111, "Connection refused"))()
"""
FILES = {
    "pyproject.toml": (
        '[project]\nname = "shop"\ndescription = "A collection of shops"\n'
        'dependencies = ["Shopp-Client>=1"]\n'
    ),
    "shop_client.py": "def mocker():\n    pass\n",
    "shop/__init__.py": "",
    "shop/prices.py": "",
    "other/conftest.py": "import pytest\n\n@pytest.fixture\ndef basket():\n    pass\n",
    "test_all.py": TESTS,
    "test_staged.py": STAGED,
}
LACKS = {
    "declared_dependency": "the module 'shopp_client'",
    "undeclared_dependency": "the module 'leftpad'",
    "plugin_fixture": "the fixture 'mocker'",
    "async_plugin": "pytest-asyncio",
    "project_not_installed": "the package 'shop'",
    "system_library": "libnowhere.so.1",
    "service": "a service",
}


def test_only_what_no_patch_can_fix_is_blamed_on_the_environment(harness_for):
    harness = harness_for(FILES, require_all=True)
    blamed = {}
    for test in harness.baseline.targets:
        try:
            check_environment(
                harness.run.settings,
                harness.run.state,
                harness.verifier,
                [harness.baseline.reports[test]],
            )
        except Stop as stop:
            assert stop.reason is StopReason.ENVIRONMENT_BROKEN
            blamed[test.rpartition("::test_")[2]] = stop.message
    assert len(harness.baseline.targets) == 16
    assert blamed.keys() == LACKS.keys()
    assert all(words in blamed[name] for name, words in LACKS.items())


@pytest.mark.parametrize(
    ("settings", "reason", "words"),
    [
        ("addopts = --cov=shop", "environment_broken", "install the plugin"),
        ("addopts = --strict-config\nasyncio_mode = auto", "environment_broken", "asyncio_mode"),
        ("addopts = no_such_folder", "bad_input", "no_such_folder"),
    ],
)
def test_a_pytest_that_does_not_start_is_explained(harness_for, settings, reason, words):
    files = {"pytest.ini": f"[pytest]\n{settings}\n", "test_a.py": "def test_a():\n    pass\n"}
    with pytest.raises(Stop, match=words) as caught:
        harness_for(files)
    assert caught.value.reason == reason


def test_an_early_error_in_a_hook_of_the_project_is_a_failure(harness_for):
    conftest = "def pytest_configure():\n    from os import gone\n"
    files = {"conftest.py": conftest, "test_a.py": "def test_a():\n    pass\n"}
    baseline = harness_for(files).baseline
    assert list(baseline.targets) == [STARTUP]
    assert "cannot import name 'gone'" in baseline.reports[STARTUP].failure.message


def test_a_plugin_that_cannot_be_imported_is_a_failure_with_its_own_error(harness_for):
    files = {"pytest.ini": "[pytest]\naddopts = -p helper\n", "helper.py": "from os import gone\n"}
    baseline = harness_for(files | {"test_a.py": "def test_a():\n    pass\n"}).baseline
    assert list(baseline.targets) == [STARTUP]
    assert "cannot import name 'gone'" in baseline.reports[STARTUP].failure.message


def test_a_plugin_that_keeps_pytest_from_starting_is_named():
    output = "pluggy._manager.PluginValidationError: Plugin 'flake8' for hook 'pytest_collect_file'"
    with pytest.raises(Stop, match="`-- -p no:flake8`"):
        check_started(Response(exit_info=ExitInfo(output=output)), "the environment")


def test_a_missing_plugin_module_is_no_mistake_in_the_arguments():
    output = 'ERROR: Error importing plugin "lib.testing": No module named lib.testing'
    with pytest.raises(Stop, match=r"lib\.testing") as caught:
        check_started(Response(exit_info=ExitInfo(status=4, output=output)), "the environment")
    assert caught.value.reason is StopReason.ENVIRONMENT_BROKEN


def test_a_long_network_error_is_cut_down_to_its_cause(harness_for):
    error = f"{'HTTPConnectionPool: Max retries exceeded. ' * 5}[Errno 111] Connection refused"
    harness = harness_for({"test_a.py": f"def test_a():\n    raise OSError({error!r})\n"})
    [entry] = harness.run.state.set_aside.values()
    assert "a service that it cannot reach (Connection refused);" in entry.remedy


def test_an_address_that_cannot_be_bound_is_the_sandbox_s_lack(harness_for):
    error = "could not bind on any address out of [('::1', 0, 0, 0)]"
    harness = harness_for({"test_a.py": f"def test_a():\n    raise OSError({error!r})\n"})
    [entry] = harness.run.state.set_aside.values()
    assert entry.remedy.endswith("::1, which the sandbox lacks; pass --network host")


def test_a_variable_that_the_project_sets_is_not_withheld(harness_for, monkeypatch):
    monkeypatch.setenv("SHOP_MODE", "live")
    files = {
        "tox.ini": "[testenv]\nsetenv =\n    SHOP_MODE = test\ncommands = pytest\n",
        "test_a.py": "import os\ndef test():\n    assert {}.get(os.getenv('SHOP_MODE')).upper()\n",
    }
    harness = harness_for(files)
    assert harness.verifier.project.variables["SHOP_MODE"] == "test"
    assert harness.baseline.targets == ("test_a.py::test",)


@pytest.mark.parametrize("is_own", [False, True])
def test_a_plugin_that_pytest_refuses_is_a_need_unless_it_is_the_projects_own(is_own):
    failure = Failure("PluginValidationError", "Plugin 'old' for hook 'pytest_ignore_collect'\n")
    files = {"plugin.py": b"def pytest_ignore_collect(path): ..."} if is_own else {}
    report = Report(STARTUP, "failed", failure=failure, collector=True)
    needs = missing_dependencies([report], files, EnvironmentFacts("env"))
    assert (STARTUP in needs) is not is_own
    assert is_own or needs[STARTUP].remedy.endswith("`-- -p no:old`")
