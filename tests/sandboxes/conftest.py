from pathlib import Path

import pytest

from repairer_sandboxes.docker import DockerSandbox
from repairer_sandboxes.environment import find_environment
from repairer_sandboxes.local import BubblewrapSandbox, ProcessSandbox
from tests.sandboxes.helpers import LIMITS, ROOT


@pytest.fixture(scope="session")
def host(lean_python):
    return find_environment(Path(ROOT), str(lean_python), {})


@pytest.fixture(scope="session")
def make_sandbox(request, host):
    def make(name, host=host):
        if name == "docker":
            request.getfixturevalue("docker_client")
            return DockerSandbox.from_host(host, ROOT, LIMITS)
        if name == "bubblewrap":
            request.getfixturevalue("needs_bubblewrap")
            return BubblewrapSandbox(host, ROOT, LIMITS)
        return ProcessSandbox(host, LIMITS)

    return make
