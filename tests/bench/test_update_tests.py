"""The benchmark of `fix --update-tests` on a clone's own commits."""

import subprocess
import sys

import pytest

from benchmarks.update_tests import changes_only_literals, has_maintainers_values
from tests.support.repos import commit, make_repo

OLD = b"def test_it():\n    assert f(1) == [1, 'a']\n"


@pytest.mark.parametrize(
    ("maintainers", "expected"),
    [
        (b'def test_it():\n    assert f(1) == [1, "b"]\n    assert f(2) == []\n', True),
        (b"def test_it():\n    assert f(2) == [1, 'a']\n", False),
        (OLD + b"def test_more():\n    assert g() == 'b'\n", False),
    ],
)
def test_an_update_must_have_the_maintainers_values(maintainers, expected):
    assert has_maintainers_values(OLD, OLD.replace(b"'a'", b"'b'"), maintainers) is expected


def test_a_changed_operator_is_more_than_a_literal():
    assert changes_only_literals(OLD, OLD.replace(b"'a'", b"'b', 2"))
    assert not changes_only_literals(OLD, OLD.replace(b"==", b"!="))


def test_measures_the_commits_that_outdate_a_test(tmp_path, lean_python, quickest_sandbox):
    def version(limit, expected, name="'a'"):
        test = f"from limits import *\ndef test_it():\n    assert limit({name}) == {expected}\n"
        return {"limits.py": f"def limit(name):\n    return {limit}\n", "test_limits.py": test}

    clone = make_repo(tmp_path / "limits", version("1", 1))
    changed = commit(clone, version("2", 2))
    commit(clone, version("1 + 1", 2, "'b'"))

    command = [sys.executable, "-m", "benchmarks.update_tests", clone, "--python", lean_python]
    command += ["--out", tmp_path / "out", "--", "--sandbox", quickest_sandbox, "--jobs", "1"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[0].split() == [f"limits-{changed[:8]}", "accepted", "reproduced"]
    assert lines[1:3] == ["Left out: 1 (breaks no test)", "1 of 1 reproduced"]
