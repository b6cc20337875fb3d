import os
from pathlib import Path

import pytest

from repairer_sandboxes import docker
from repairer_sandboxes.environment import find_environment
from repairer_sandboxes.local import BubblewrapSandbox
from repairer_sandboxes.protocol import Limits, SandboxUnavailable
from tests.support.command import Repairer
from tests.support.environments import make_venv

SANDBOX_FIXTURES = {"lean_python", "docker_client", "bubblewrap_problem"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests whose fixtures lead to a sandbox, before `-m` selects among them."""
    for item in items:
        if SANDBOX_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.sandbox)


def skip_unless_in_ci(reason):
    """CI has everything, so a skip there would only hide a test."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason}, and CI=true allows no skip")
    pytest.skip(reason)


@pytest.fixture(scope="session")
def lean_python(tmp_path_factory):
    return make_venv(tmp_path_factory.mktemp("lean") / "venv")


@pytest.fixture(scope="session")
def docker_client():
    try:
        client = docker.connect()
    except SandboxUnavailable as error:
        skip_unless_in_ci(str(error))
    yield client
    client.close()


@pytest.fixture(scope="session")
def bubblewrap_problem(lean_python):
    try:
        host = find_environment(Path("/no/project"), str(lean_python), {})
        BubblewrapSandbox(host, "/no/project", Limits())
    except SandboxUnavailable as error:
        return str(error)
    return None


@pytest.fixture(scope="session")
def needs_bubblewrap(bubblewrap_problem):
    if bubblewrap_problem:
        skip_unless_in_ci(bubblewrap_problem)


@pytest.fixture(scope="session")
def quickest_sandbox(bubblewrap_problem):
    return "process" if bubblewrap_problem else "bubblewrap"


@pytest.fixture
def repairer(tmp_path_factory, lean_python, quickest_sandbox):
    return Repairer(tmp_path_factory.mktemp("runs"), lean_python, quickest_sandbox)
