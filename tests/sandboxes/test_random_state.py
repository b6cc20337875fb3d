"""A test that is repeated in forks must draw the numbers that it would in new processes."""

import random
from pathlib import Path

import pytest

from repairer_sandboxes.environment import find_environment
from repairer_sandboxes.messages import Mode
from tests.sandboxes.helpers import ROOT, open_pool, run_patched
from tests.support.environments import make_venv, site_packages

PLUGIN = "import random\ngenerator, seeded = random.Random(), random.Random(1)\n"
SEEDING = "import random\nrandom.seed(1)\n"
FIRST_DRAW = str(random.Random(1).random())
TEST = """
    import random
    import plugin

    def test_draw():
        raise ValueError({generator}.random())
"""


@pytest.fixture(scope="module")
def sandbox(make_sandbox, tmp_path_factory):
    venv = tmp_path_factory.mktemp("random")
    python = make_venv(venv)
    (site_packages(venv) / "plugin.py").write_text(PLUGIN)
    (site_packages(venv) / "seeding_plugin.py").write_text(SEEDING)
    return make_sandbox("process", find_environment(Path(ROOT), str(python), {}))


def three_draws(sandbox, files, mode=Mode.UNCOLLECTED_FORK, plugin="plugin"):
    with open_pool(sandbox, files, preload=(plugin,)) as pool:
        runs = [run_patched(pool, "test_it.py::test_draw", {}, mode, detail=True) for _ in range(3)]
    assert {run.exit_info.mode for run in runs} == {mode}
    return {run.reports[0].failure.message for run in runs}


@pytest.mark.parametrize("generator", ["random", "plugin.generator"])
def test_each_uncollected_fork_draws_other_numbers(sandbox, generator):
    files = {"test_it.py": TEST.format(generator=generator)}
    assert len(three_draws(sandbox, files)) == 3


@pytest.mark.parametrize("mode", Mode)
def test_the_projects_own_seed_is_kept(sandbox, mode):
    files = {"conftest.py": SEEDING, "test_it.py": TEST.format(generator="random")}
    assert three_draws(sandbox, files, mode) == {FIRST_DRAW}


@pytest.mark.parametrize(
    ("plugin", "generator"), [("plugin", "plugin.seeded"), ("seeding_plugin", "random")]
)
def test_a_plugins_own_seed_is_kept(sandbox, plugin, generator):
    files = {"test_it.py": TEST.format(generator=generator)}
    assert three_draws(sandbox, files, plugin=plugin) == {FIRST_DRAW}
