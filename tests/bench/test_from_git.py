import json

import pytest

from repairer.bench.fix_commits import fix_commits
from repairer.bench.suite import load_suite, prepare, suite_from_git
from repairer.stops import Stop
from tests.run.project import BUGGY, FIXED, TESTS
from tests.support.repos import commit, git, make_repo, read_files

ANY_SIZE = range(1, 121)
OLD_TESTS = "def test_fine():\n    assert True\n\n\ndef test_rotten():\n    assert False\n"


@pytest.fixture
def repo(tmp_path):
    files = {"calc.py": BUGGY, "tests/test_old.py": OLD_TESTS, "CHANGES.md": "1.0\n"}
    return make_repo(tmp_path / "geometry", files)


def commit_fix(repo):
    files = {"calc.py": FIXED, "tests/test_calc.py": TESTS, "CHANGES.md": "Multiply.\n"}
    return commit(repo, files, "Fix the area")


def test_only_commits_that_edit_source_and_tests_within_the_bounds_are_found(repo):
    fix = commit_fix(repo)
    commit(repo, {"calc.py": FIXED + "A = 1\n"}, "No test")
    commit(repo, {"tests/test_calc.py": TESTS + "\n"}, "No source")
    commit(repo, {"new.py": "B = 1\n", "tests/test_new.py": ""}, "A new module")
    large = commit(repo, {"new.py": "B = 2\nC = 3\nD = 4\n", "tests/data.txt": "x"}, "Larger")

    assert [each.id for each in fix_commits(repo, ANY_SIZE)] == [large, fix]
    assert [each.id for each in fix_commits(repo, range(1, 3))] == [fix]
    assert [each.id for each in fix_commits(repo, range(2, 9))] == [large]


def test_a_branch_with_the_fix_and_its_test_in_separate_commits_is_one_task(repo):
    git(repo, "switch", "--quiet", "--create", "topic")
    commit(repo, {"tests/test_calc.py": TESTS})
    commit(repo, {"calc.py": FIXED})
    git(repo, "switch", "--quiet", "main")
    git(repo, "merge", "--quiet", "--no-ff", "--message=Merge the fix", "topic")

    assert [task.subject for task in suite_from_git(repo, ANY_SIZE, 9).tasks] == ["Merge the fix"]


def test_a_task_is_the_parents_code_with_the_commits_tests_and_no_trace_of_the_fix(repo):
    commit_fix(repo)
    case = prepare(suite_from_git(repo, ANY_SIZE, 9).tasks[0])

    assert read_files(case.tree) == {
        "calc.py": BUGGY.encode(),
        "tests/test_old.py": OLD_TESTS.encode(),
        "tests/test_calc.py": TESTS.encode(),
        "CHANGES.md": b"1.0\n",
    }
    assert not (case.tree / ".git").exists()
    assert case.reference.contents(case.files) == {"calc.py": FIXED.encode()}


def test_a_clones_fixes_are_repaired_and_saved_despite_a_test_that_always_fails(
    command, repo, tmp_path
):
    fix = commit_fix(repo)
    commit(repo, {"calc.py": f"# Areas.\n{FIXED}", "tests/test_calc.py": f"{TESTS}\n"}, "Tidy")

    ran = command("bench", "--from-git", repo, "--max-candidates", 60)
    saved = command("bench", "--from-git", repo, "--save-tasks", tmp_path / "saved", "--json")

    assert ran.exit_code == 0, ran.output
    assert f"geometry-{fix[:7]}  the same fix   Fix the area" in ran.stdout
    assert "geometry: 1 task, 1 seed." in ran.stdout
    assert ran.stdout.count("Not counted") == 1
    assert json.loads(saved.stdout)["tasks"] == 1
    (task,) = load_suite(tmp_path / "saved/suite.toml").tasks
    assert task.targets == ("tests/test_calc.py::test_oblong",)
    case = prepare(task)
    assert case.reference.contents(case.files) == {"calc.py": FIXED.encode()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Name either"),
        (("suite.toml", "--from-git", "REPO"), "Name either"),
        (("suite.toml", "--commits", "3"), "only with --from-git"),
        (("--from-git", "REPO", "--fix-lines", "9-2"), "not a range"),
        (("--from-git", "REPO", "--fix-lines", "5-9"), "No commit of"),
        (("--from-git", "REPO", "--save-tasks", "REPO"), "is not empty"),
        (("--from-git", "REPO/missing"), "not a git clone"),
    ],
)
def test_bad_input_is_named(command, repo, arguments, message):
    commit_fix(repo)
    with pytest.raises(Stop, match=message):
        command("bench", *(word.replace("REPO", str(repo)) for word in arguments))
