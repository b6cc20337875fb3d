"""A search that finds nothing names the real obstacle, not more time or a key."""

import pytest

from tests.run.project import FILES
from tests.support.repos import commit, make_repo, write_files


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        (FILES, ("--protect", "calc.py"), "protected. calc.py"),
        ({"test_a.py": "def test():\n    undefined\n"}, (), "raised in test code (test_a.py)"),
        (
            {
                "mode.py": "import os\ndef mode():\n    return os.environ['NO_SUCH_MODE']\n",
                "test_a.py": "import mode\ndef test():\n    assert len(mode.mode()) == 39\n",
            },
            ("--max-candidates", "2"),
            "pass --env NO_SUCH_MODE",
        ),
    ],
)
def test_the_obstacle_takes_the_place_of_general_advice(repairer, tmp_path, files, options, words):
    done = repairer.fix(write_files(tmp_path / "project", files), *options)
    assert done.status == 1
    assert words in done.result["message"]
    assert "ANTHROPIC_API_KEY" not in done.result["message"]


def test_a_breaking_change_to_a_protected_file_is_named(repairer, tmp_path):
    test = "import warnings\ndef test():\n    warnings.warn('old')\n"
    repo = make_repo(tmp_path / "repo", {"pytest.ini": "[pytest]\n", "test_a.py": test})
    commit(repo, {"pytest.ini": "[pytest]\nfilterwarnings = error\n"}, "Be strict")
    assert "(Be strict), which changed pytest.ini" in repairer.fix(repo).result["message"]


def test_a_command_without_a_report_is_told_to_write_one(repairer, tmp_path):
    done = repairer.fix(write_files(tmp_path / "project", FILES), "--test-cmd", "false")
    assert done.result["message"].endswith("pass --junit-xml.")
