"""The command that trains the templates' weights."""

import pytest

from benchmarks.training.edits import fit_edits, mine_fix, rank_of_fix, small_fixes
from benchmarks.training.patches import Example, Search, cross_validate, fit_patches
from repairer.propose.templates.probability import BIAS, logistic
from tests.support.repos import commit, make_repo

GOOD = "def first(names):\n    return sorted(names)[0]\n"


def mine_fixes(repo):
    return [mine_fix(repo.name, fix.id, fix.before, fix.after) for fix in small_fixes(repo, 9)]


def test_a_fix_that_a_rule_makes_is_mined_and_then_ranks_higher(tmp_path):
    repo = make_repo(tmp_path / "names", {"names.py": GOOD.replace("sorted", "list")})
    fixed = commit(repo, {"names.py": GOOD}, "Fix the order")
    commit(repo, {"names.py": GOOD + "NAME = 1\n"}, "Add a constant")

    [fix] = mine_fixes(repo)
    assert fix.commit == fixed
    assert "callee" in {each.rule for each in fix.candidates if each.is_fix}
    assert rank_of_fix(fix, fit_edits([fix] * 10)) < rank_of_fix(fix, {})


def test_a_fix_that_no_rule_makes_has_no_candidates(tmp_path):
    repo = make_repo(tmp_path / "names", {"names.py": GOOD})
    commit(repo, {"names.py": GOOD.replace("sorted(names)[0]", "heap.pop(key=len)")}, "Fix it")
    assert [fix.candidates for fix in mine_fixes(repo)] == [[]]


def searches(project, features, right, wrong):
    outcomes = [True] * right + [False] * wrong
    return [Search(f"{project}-1", [Example({BIAS: 1, **features}, each, 0)]) for each in outcomes]


def test_the_fitted_probability_is_the_share_of_right_patches():
    weights = fit_patches(searches("a", {}, 50, 150) + searches("a", {"good": 1}, 150, 50))
    assert logistic({BIAS: 1}, weights) == pytest.approx(0.25, abs=0.02)
    assert logistic({BIAS: 1, "good": 1}, weights) == pytest.approx(0.75, abs=0.02)


def test_cross_validation_leaves_a_tasks_own_project_out():
    found = cross_validate(searches("a", {}, 9, 1) + searches("b", {}, 1, 9))
    assert {search.project: round(p, 1) for search, p, _ in found} == {"a": 0.1, "b": 0.9}
