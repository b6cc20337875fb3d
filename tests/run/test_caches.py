"""What `verify` keeps for the next run."""

import os

from tests.run.project import BUGGY, FIXED
from tests.support.repos import commit, write_files

REUSED = "the baseline is reused"


def test_the_base_of_a_change_is_measured_once_an_hour(repairer, project):
    commit(project, {"calc.py": FIXED})
    write_files(project, {"calc.py": f"{FIXED}# A comment.\n"})
    first = repairer("verify", project, "--json")
    assert (first.reason, REUSED in first.stderr) == ("accepted", False)

    write_files(project, {"calc.py": BUGGY})
    second = repairer("verify", project, "--json")
    assert (second.reason, REUSED in second.stderr) == ("rejected", True)

    cache = repairer.runs_dir / "baselines"
    assert len(list(cache.glob("bytecode-*"))) == 1
    for path in cache.iterdir():
        os.utime(path, (0, 0))
    assert REUSED not in repairer("verify", project, "--json").stderr


def test_a_change_with_tests_of_its_own_stores_no_bytecode(repairer, project):
    write_files(project, {"calc.py": FIXED, "test_new.py": "def test_new():\n    assert 1\n"})
    assert repairer("verify", project, "--json").reason == "accepted"
    assert not list(repairer.runs_dir.glob("baselines/bytecode-*"))
