import sys
from pathlib import Path

import pytest

from repairer.run.environments import why_build
from repairer.settings.model import Settings
from repairer_sandboxes.building.plan import Plan
from repairer_sandboxes.environment import find_environment
from tests.sandboxes.driving import encoded


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"setup.py": "setup(name='shop')"}, None),
        ({"poetry.lock": ""}, ", as the project has poetry.lock"),
        ({"setup.py": "setup(ext_modules=modules)"}, ", as the project has a build step"),
        ({"setup.py": "setup(python_requires='<3.9')"}, ", as the project needs Python <3.9"),
    ],
)
def test_our_own_environment_serves_only_a_plain_project(tmp_path, files, reason):
    ours = find_environment(tmp_path, None, {"PATH": ""})
    assert ours.python == Path(sys.executable)
    assert why_build(Plan(encoded(files)), ours, tmp_path, Settings()) == reason
