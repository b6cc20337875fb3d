"""With no --since, the change that broke the tests is found by running them on earlier states."""

import pytest

from tests.support.messages_server import MessagesServer, submit
from tests.support.repos import commit, git, make_repo, write_files

GOOD = """\
def summary(orders):
    paid = [order for order in orders if order["paid"]]
    return f"{len(paid)} paid: " + ", ".join(sorted({order["name"].title() for order in paid}))
"""
BAD = """\
def summary(orders):
    names = [order["name"] for order in orders]
    return f"{len(orders)} paid: " + ", ".join(names)
"""
TEST = """\
from report import summary


def test_summary():
    orders = [{"name": "zo", "paid": 1}, {"name": "al", "paid": 1}, {"name": "bo", "paid": 0}]
    assert summary(orders) == "2 paid: Al, Zo"
"""
OLD_FAILURE = "def test_legacy():\n    raise NotImplementedError\n"
HISTORY_ONLY = ("--proposer", "history")


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", {"report.py": GOOD, "test_report.py": TEST})


def add_notes(repo, names):
    for name in names:
        commit(repo, {f"{name}.py": "NOTE = 1\n"}, f"Add {name}")


def assert_reverted(done, repo, breaking):
    assert done.result["broken_by"] == {"commit": breaking, "subject": "Tidy the summary"}
    git(repo, "apply", done.result["patch_file"])
    assert (repo / "report.py").read_text() == GOOD


def test_an_earlier_commit_is_found_reverted_and_named_in_every_report(repairer, repo):
    add_notes(repo, "abc")
    breaking = commit(repo, {"report.py": BAD, "extra.py": "EXTRA = 1\n"}, "Tidy the summary")
    add_notes(repo, "defgh")
    done = repairer.fix(repo)
    assert_reverted(done, repo, breaking)
    assert any("only reverses" in w and breaking[:7] in w for w in done.result["warnings"])
    for format in ("text", "markdown", "html"):
        assert "Cause" in (
            shown := repairer("show", done.result["run_id"], "--format", format).stdout
        )
        assert breaking[:7] in shown


def test_the_uncommitted_change_comes_first(repairer, repo):
    commit(repo, {"test_legacy.py": OLD_FAILURE}, "Add a test")
    done = repairer.fix(write_files(repo, {"report.py": BAD}), *HISTORY_ONLY)
    assert (done.reason, done.result["broken_by"]) == ("accepted", None)
    assert [entry["test"] for entry in done.result["set_aside"]] == ["test_legacy.py::test_legacy"]
    assert "began to fail with the uncommitted change" in done.stderr


def test_all_that_a_branch_broke_is_new(repairer, repo):
    commit(
        repo,
        {"one.py": "ONE = 1\n", "test_one.py": "import one\ndef test(): assert one.ONE == 1\n"},
    )
    git(repo, "checkout", "--quiet", "-b", "feature")
    breaking = commit(repo, {"report.py": BAD}, "Tidy the summary")
    commit(repo, {"one.py": "ONE = 'one'\n"}, "Spell it out")
    done = repairer.fix(repo, *HISTORY_ONLY)
    assert done.result["set_aside"] == []
    assert_reverted(done, repo, breaking)
    assert (repo / "one.py").read_text() == "ONE = 1\n"


def test_the_search_goes_into_a_merged_branch(repairer, repo):
    git(repo, "checkout", "--quiet", "-b", "feature")
    add_notes(repo, "a")
    breaking = commit(repo, {"report.py": BAD}, "Tidy the summary")
    add_notes(repo, "b")
    git(repo, "checkout", "--quiet", "main")
    git(repo, "merge", "--quiet", "--no-ff", "--message=Merge", "feature")
    assert_reverted(repairer.fix(repo, *HISTORY_ONLY), repo, breaking)


def test_a_test_that_was_added_after_the_regression_finds_it(repairer, tmp_path):
    repo = make_repo(tmp_path / "repo", {"report.py": GOOD})
    breaking = commit(repo, {"report.py": BAD}, "Tidy the summary")
    add_notes(repo, "a")
    write_files(repo, {"test_report.py": TEST})
    assert_reverted(repairer.fix(repo, *HISTORY_ONLY), repo, breaking)


@pytest.mark.parametrize(("depth", "found"), [(3, True), (2, False)])
def test_a_shallow_clone_uses_the_history_that_it_has(repairer, repo, tmp_path, depth, found):
    add_notes(repo, "a")
    commit(repo, {"report.py": BAD}, "Tidy the summary")
    add_notes(repo, "b")
    git(tmp_path, "clone", "--quiet", f"--depth={depth}", f"file://{repo}", "shallow")
    result = repairer.fix(tmp_path / "shallow", *HISTORY_ONLY).result
    assert result["stop_reason"] == ("accepted" if found else "frontier_empty")
    assert bool(result["broken_by"]) is found


def test_the_models_first_request_has_the_commits_message(repairer, repo):
    commit(repo, {"report.py": BAD}, "Tidy the summary\n\nThe names now keep their order.")
    with MessagesServer([submit("report.py", BAD, GOOD)]) as server:
        done = repairer.fix(repo, "--proposer", "model", env=server.environ)
    assert done.reason == "accepted"
    assert "The names now keep their order." in str(server.requests[0])


def test_an_old_failure_does_not_block_a_patch_unless_all_are_required(repairer, repo):
    commit(repo, {"test_legacy.py": OLD_FAILURE}, "Add a test")
    commit(repo, {"report.py": BAD}, "Tidy the summary")
    done = repairer.fix(repo, *HISTORY_ONLY)
    [entry] = done.result["set_aside"]
    assert (entry["test"], entry["reason"]) == ("test_legacy.py::test_legacy", "old")
    assert "--require-all" in entry["remedy"]
    assert any("test_legacy" in warning for warning in done.result["warnings"])
    assert repairer.verify(done.patch, repo).reason == "accepted"
    assert repairer.verify(done.patch, repo, "--require-all").reason == "rejected"


def test_an_old_failure_that_a_broken_import_hides_does_not_block_a_patch(repairer, repo):
    commit(repo, {"test_report.py": f"{TEST}\n\n{OLD_FAILURE}"}, "Add a test")
    commit(repo, {"report.py": GOOD.replace("summary", "summarise")}, "Rename it")
    done = repairer.fix(repo, *HISTORY_ONLY)
    assert done.reason == "accepted"
    assert [entry["test"] for entry in done.result["set_aside"]] == ["test_report.py::test_legacy"]


def test_an_old_failure_stays_old_when_its_file_is_moved(repairer, repo):
    commit(repo, {"test_legacy.py": OLD_FAILURE}, "Add a test")
    commit(repo, {"report.py": BAD}, "Tidy the summary")
    commit(repo, {"test_legacy.py": None, "unit/test_legacy.py": OLD_FAILURE}, "Move a test")
    [entry] = repairer.fix(repo, "--dry-run").result["set_aside"]
    assert (entry["test"], entry["reason"]) == ("unit/test_legacy.py::test_legacy", "old")


def test_with_no_new_failure_the_old_ones_are_the_targets(repairer, tmp_path):
    repo = make_repo(tmp_path / "repo", {"report.py": BAD, "test_report.py": TEST})
    add_notes(repo, "ab")
    done = repairer.fix(repo, "--dry-run")
    assert (done.result["broken_by"], done.result["set_aside"]) == (None, [])
    assert done.events("baseline_measured")[0]["targets"] == ["test_report.py::test_summary"]


def test_a_resumed_run_keeps_what_was_found(repairer, repo):
    commit(repo, {"test_legacy.py": OLD_FAILURE}, "Add a test")
    breaking = commit(repo, {"report.py": BAD}, "Tidy the summary")
    first = repairer.fix(repo, *HISTORY_ONLY, "--max-seconds", "0.001")
    assert first.reason == "time_budget"
    done = repairer("resume", first.result["run_id"], "--json", "--max-seconds", "100")
    assert len(done.events("breakage_found")) == len(done.result["set_aside"]) == 1
    assert_reverted(done, repo, breaking)


UNIQUE = "def unique(names):\n    return list(dict.fromkeys(names))\n"


# One of the two orders passes under the baseline's first seed.
@pytest.mark.parametrize("names", [["--help", "-h"], ["-h", "--help"]])
def test_a_failure_that_depends_on_the_hash_seed_is_a_bug_if_a_commit_brought_it(
    repairer, tmp_path, names
):
    test = f"from names import unique\ndef test_order(): assert unique({names}) == {names}\n"
    repo = make_repo(tmp_path / "repo", {"names.py": UNIQUE, "test_names.py": test})
    commit(repo, {"names.py": UNIQUE.replace("dict.fromkeys", "set")}, "Use a set")
    done = repairer.fix(repo, *HISTORY_ONLY)
    assert done.result["set_aside"] == []
    git(repo, "apply", done.result["patch_file"])
    assert (repo / "names.py").read_text() == UNIQUE


def test_a_test_that_always_depended_on_the_hash_seed_is_flaky_unless_it_is_named(
    repairer, tmp_path
):
    files = {
        "seed.py": "import os\ndef is_steady():\n    return os.environ['PYTHONHASHSEED'] != '0'\n",
        "test_seed.py": "import seed\ndef test_seed():\n    assert seed.is_steady()\n",
    }
    repo = make_repo(tmp_path / "repo", files)
    add_notes(repo, "a")
    done = repairer.fix(repo)
    assert (done.reason, done.result["set_aside"][0]["reason"]) == ("flaky_only", "flaky")
    patch = "--- a/seed.py\n+++ b/seed.py\n@@ -2,2 +2,2 @@\n def is_steady():\n"
    patch += "-    return os.environ['PYTHONHASHSEED'] != '0'\n+    return bool(os.sep)\n"
    done = repairer.verify(patch, repo, "--target", "test_seed")
    assert done.reason == "accepted"
    assert done.events("baseline_measured")[0]["targets"] == ["test_seed.py::test_seed"]


def test_a_revert_also_restores_the_untested_twin(repairer, tmp_path):
    good = GOOD + "\n\n" + GOOD.replace("def summary", "def recap")
    repo = make_repo(tmp_path / "repo", {"report.py": good, "test_report.py": TEST})
    commit(repo, {"report.py": good.replace(".title()", "")})
    git(repo, "apply", repairer.fix(repo, *HISTORY_ONLY).result["patch_file"])
    assert (repo / "report.py").read_text() == good


def test_old_tests_that_need_a_dropped_package_give_way_to_todays(repairer, repo):
    commit(repo, {"report.py": BAD, "test_report.py": f"import leftpad\n{TEST}"}, "Use leftpad")
    commit(repo, {"report.py": GOOD}, "Fix the summary")  # The steps of 2 and 4 pass over this.
    breaking = commit(repo, {"report.py": BAD}, "Tidy the summary")
    add_notes(repo, "a")
    commit(repo, {"test_report.py": TEST}, "Drop leftpad")
    assert_reverted(repairer.fix(repo, *HISTORY_ONLY), repo, breaking)


def test_a_revert_with_a_further_edit_still_says_that_it_reverts(repairer, repo):
    test = "from age import adult\ndef test_adult(): assert adult(18) and not adult(17)\n"
    commit(repo, {"age.py": "def adult(age):\n    return age > 18\n", "test_age.py": test})
    commit(repo, {"report.py": BAD}, "Tidy the summary")
    result = repairer.fix(repo, "--require-all").result
    assert (result["stop_reason"], result["confidence"]) == ("accepted", "low")
    assert any("reverses commit" in warning for warning in result["warnings"])
