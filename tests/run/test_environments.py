import sys
from pathlib import Path

import pytest

from repairer.run.sandbox import make_plan, why_build
from repairer.settings.model import Settings
from repairer_sandboxes.building.build import wanted_minors
from repairer_sandboxes.building.plan import Plan
from repairer_sandboxes.environment import find_environment
from tests.sandboxes.helpers import encoded


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"setup.py": "setup(name='shop')"}, None),
        ({"poetry.lock": ""}, "the project has poetry.lock"),
        ({"setup.py": "setup(ext_modules=modules)"}, "the project has a build step"),
        ({"setup.py": "setup(python_requires='<3.9')"}, "the project needs Python <3.9"),
    ],
)
def test_our_own_environment_serves_only_a_plain_project(tmp_path, files, reason):
    ours = find_environment(tmp_path, None, {"PATH": ""})
    assert ours.python == Path(sys.executable)
    assert why_build(Plan(encoded(files)), ours, tmp_path, Settings()) == reason


def test_the_plan_has_what_tox_tests_with():
    files = {
        "setup.py": "setup(name='shop', extras_require={'yaml': ['pyyaml'], 'docs': ['sphinx']})",
        "ci/pins.txt": "six\n",
        "tests/test_shop.py": "",
        "tox.ini": (
            "[tox]\nenvlist = py39\n[testenv]\nextras = yaml\ncommands = pytest\n"
            "deps =\n  first\n  -r ci/pins.txt\n"
        ),
    }
    plan = make_plan(encoded(files), Settings())
    assert plan.requirements_files == ["ci/pins.txt"]
    assert any(".[yaml]" in command for command in plan.commands())
    assert plan.further_requirements == ["first"]
    assert wanted_minors(plan)[0] == 9
