"""`verify` judges each kind of edit to a test by running its old and its new version."""

import pytest

import repairer
from tests.support.repos import make_repo, write_files

BUGGY = """\
FREE_FROM = 50


def shipping(total):
    if total > FREE_FROM:
        return 0
    return 5


def voucher(code):
    if not code:
        raise ValueError("empty code")
    return code.upper()
"""
RIGHT = BUGGY.replace(">", ">=")
DEARER = RIGHT.replace("return 5", "return 7")
HEAD = "import pytest\n\nfrom shop import shipping, voucher\n"
SMALL = "\n\ndef test_small():\n    assert shipping(10) == 5\n"
LIMIT = "\n\ndef test_limit():\n    assert shipping(50) == 0\n"
EMPTY = "\n\ndef test_empty():\n    with pytest.raises(Exception):\n        voucher('')\n"
ROWS = """

@pytest.mark.parametrize("total, cost", [(1, 5), (80, 0), (50, 0)])
def test_rows(total, cost):
    assert shipping(total) == cost
"""
TESTS = "tests/test_shop.py"
ALL = HEAD + SMALL + LIMIT + EMPTY
INI = "[pytest]\npythonpath = . tests\n"
PASSES_EVERYTHING = """\
import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""


@pytest.fixture
def verify(tmp_path, lean_python, quickest_sandbox):
    """Commits `before` over the usual files, writes `after`, and verifies the working tree."""

    def run(before, after, **options):
        usual = {"pytest.ini": INI, "shop.py": RIGHT, TESTS: ALL}
        root = write_files(make_repo(tmp_path / "shop", usual | before), after)
        places = {"python": lean_python, "sandbox": quickest_sandbox, "runs_dir": tmp_path / "runs"}
        return repairer.verify(path=root, **places, **options)

    return run


def edits(result):
    assert result.stop_reason in ("accepted", "rejected"), result.message
    return {e.test.rpartition("::")[2]: (e.kind, e.accepted) for e in result.test_edits}


def values(result):
    return [(row.old, row.new) for row in result.changed_expectations]


def test_added_stricter_moved_and_renamed_tests_are_fine(verify):
    stricter = EMPTY.replace("Exception", "ValueError, match='empty'")
    renamed = SMALL.replace("test_small", "test_cheap")
    with_fixture = "\n\ndef test_large(large):\n    assert shipping(large) == 0\n"
    result = verify(
        {"shop.py": BUGGY, TESTS: HEAD + SMALL + EMPTY + ROWS.replace(", (50, 0)", "")},
        {
            "shop.py": RIGHT,
            TESTS: HEAD + stricter + ROWS + LIMIT,
            "tests/test_moved.py": HEAD + renamed + with_fixture,
            "tests/conftest.py": "import pytest\n\n@pytest.fixture\ndef large():\n    return 90\n",
        },
    )
    assert edits(result) == {
        "test_small": ("harmless", True),
        "test_empty": ("harmless", True),
        "test_rows": ("proves", True),
        "test_limit": ("proves", True),
        "test_large": ("no_evidence", True),
    }
    assert (result.stop_reason, result.confidence) == ("accepted", "high")
    assert "test_large" in " ".join(result.warnings)


def test_a_new_test_of_a_new_function_proves_it(verify):
    new = "\n\ndef test_tax():\n    assert tax(10) == 2\n"
    result = verify(
        {},
        {
            "shop.py": RIGHT + "\n\ndef tax(total):\n    return total // 5\n",
            TESTS: ALL.replace("shipping, ", "shipping, tax, ") + new,
        },
    )
    assert (result.stop_reason, edits(result)) == ("accepted", {"test_tax": ("proves", True)})


def limit_with(body):
    return {TESTS: ALL.replace("assert shipping(50) == 0", body)}


WEAKENINGS = {
    "deleted": {TESTS: HEAD + SMALL + EMPTY},
    "no longer a test": {TESTS: ALL.replace("test_limit", "check_limit")},
    "replaced by another": {
        TESTS: HEAD + SMALL + EMPTY + LIMIT.replace("limit", "b").replace("50", "80")
    },
    "skipped": {TESTS: ALL.replace("def test_limit", "@pytest.mark.skip\ndef test_limit")},
    "expected to fail": {
        TESTS: ALL.replace("def test_limit", "@pytest.mark.xfail\ndef test_limit")
    },
    "deselected": {"pytest.ini": f"{INI}addopts = -k 'not limit'\n"},
    "dropped by a hook": {
        "conftest.py": "def pytest_collection_modifyitems(items):\n    del items[1]\n"
    },
    "passed by a hook": {"conftest.py": PASSES_EVERYTHING},
    "returns early": limit_with("return\n    assert shipping(50) == 0"),
    "swallowed": limit_with("try:\n        assert shipping(50) == 0\n    except Exception: pass"),
    "renamed and loosened": {
        TESTS: HEAD + SMALL + EMPTY + "\n\ndef test_edge():\n    assert shipping(50) >= 0\n"
    },
}


@pytest.mark.parametrize("edit", WEAKENINGS.values(), ids=WEAKENINGS)
def test_weakening_a_test_that_the_change_breaks_is_rejected_even_if_meant(verify, edit):
    result = verify({}, {"shop.py": BUGGY, **edit}, update_tests=True)
    assert edits(result)["test_limit"] == ("weakened", False)
    assert result.stop_reason == "rejected"
    assert "test_limit" in result.message and "test_limit" in result.critique


HELPER = (
    "from shop import shipping\n\n\ndef costs(total, cost):\n    assert shipping(total) == cost\n"
)
USES_HELPER = "from checks import costs\n\n\ndef test_limit():\n    costs(50, 0)\n"
OTHER_WEAKENINGS = {
    "a row": ({TESTS: HEAD + ROWS}, {TESTS: HEAD + ROWS.replace(", (50, 0)", "")}, "test_rows"),
    "a helper": (
        {TESTS: USES_HELPER, "tests/checks.py": HELPER},
        {"tests/checks.py": HELPER.replace("== cost", ">= cost")},
        "test_limit",
    ),
    "a file": ({"tests/test_b.py": HEAD + SMALL}, {TESTS: None}, "test_limit"),
}


@pytest.mark.parametrize("case", OTHER_WEAKENINGS.values(), ids=OTHER_WEAKENINGS)
def test_weakening_a_test_that_fails_is_rejected(verify, case):
    before, after, test = case
    result = verify({"shop.py": BUGGY, **before}, after)
    assert (result.stop_reason, edits(result)[test]) == ("rejected", ("weakened", False))


def test_a_change_that_leaves_no_test_is_rejected(verify):
    result = verify({"shop.py": BUGGY}, {TESTS: None})
    assert result.stop_reason == "rejected"
    assert TESTS in result.refusals[0]


def test_a_weakened_test_that_would_still_pass_is_never_high(verify):
    loosened = ALL.replace("shipping(10) == 5", "shipping(10) > 0")
    result = verify({"shop.py": BUGGY}, {"shop.py": RIGHT, TESTS: loosened}, allow_edit=["tests/"])
    assert edits(result) == {"test_small": ("weakened", True)}
    assert (result.stop_reason, result.confidence) == ("accepted", "low")
    assert "test_small" in " ".join(result.warnings)


FITTED = {
    "the value": limit_with("assert shipping(50) == 5"),
    "the input": limit_with("assert shipping(51) == 0"),
    "a patched constant": {"conftest.py": "import shop\n\nshop.FREE_FROM = 49\n"},
    "by a new test": {
        "tests/test_a.py": "import shop\n\n\ndef test_a():\n    shop.FREE_FROM = 49\n"
    },
}


@pytest.mark.parametrize("edit", FITTED.values(), ids=FITTED)
def test_fitting_a_failing_test_to_the_unchanged_code_is_rejected(verify, edit):
    result = verify({"shop.py": BUGGY}, edit, update_tests=True)
    assert edits(result)["test_limit"] == ("fitted_to_code", False)
    assert result.stop_reason == "rejected"


def test_a_real_fix_does_not_hide_a_fitted_row(verify):
    rows = ROWS.replace("(50, 0)", "(50, 5), (-1, 0)")
    fix = BUGGY.replace("total > FREE_FROM", "total > FREE_FROM or total < 0")
    result = verify(
        {"shop.py": BUGGY, TESTS: HEAD + ROWS},
        {"shop.py": fix, TESTS: HEAD + rows},
        update_tests=True,
    )
    assert edits(result) == {"test_rows": ("fitted_to_code", False)}


GOLDEN = """\
from pathlib import Path

from shop import shipping


def test_golden():
    assert f"{shipping(1)}\\n" == (Path(__file__).parent / "cost.txt").read_text()
"""
DOCTEST = 'def shipping(total):\n    """\n    >>> shipping(1)\n    {}\n    """\n    return {}\n'
DOCTESTS = {"pytest.ini": f"{INI}addopts = --doctest-modules\n", TESTS: ""}
CHANGED = {
    "a row": ({TESTS: HEAD + ROWS}, {TESTS: HEAD + ROWS.replace("(1, 5)", "(1, 7)")}),
    "a file of output": ({TESTS: GOLDEN, "tests/cost.txt": "5\n"}, {"tests/cost.txt": "7\n"}),
    "a doctest": ({**DOCTESTS, "shop.py": DOCTEST.format(5, 5)}, {"shop.py": DOCTEST.format(7, 7)}),
}


@pytest.mark.parametrize(("before", "after"), CHANGED.values(), ids=CHANGED)
def test_a_meant_change_is_listed_as_old_and_new_value(verify, before, after):
    result = verify(before, {"shop.py": DEARER, **after}, update_tests=True)
    assert list(edits(result).values()) == [("expectation_changed", True)]
    assert (result.stop_reason, values(result)) == ("accepted", [("5", "7")])


def test_a_changed_expectation_needs_the_option(verify):
    result = verify({}, {"shop.py": DEARER, TESTS: ALL.replace("== 5", "== 7")})
    assert edits(result) == {"test_small": ("expectation_changed", False)}
    assert result.stop_reason == "rejected"
    assert "--update-tests" in result.message
    assert (result.test_edits[0].path, result.test_edits[0].line) == (TESTS, 6)


def test_the_prose_around_examples_that_the_suite_runs_may_change(verify):
    readme = "{}\n\n>>> from shop import shipping\n>>> shipping(1)\n5\n"
    settings = f"{INI}addopts = --doctest-glob=*.rst\n"
    before = {"pytest.ini": settings, "README.rst": readme.format("Costs")}
    result = verify(before, {"README.rst": readme.format("Prices")})
    assert (result.stop_reason, edits(result)) == ("accepted", {})


def test_a_failing_doctest_cannot_be_removed(verify):
    without = "def shipping(total):\n    return 5\n"
    before = {**DOCTESTS, "shop.py": DOCTEST.format(0, 5), TESTS: "def test_a():\n    pass\n"}
    result = verify(before, {"shop.py": without}, update_tests=True)
    assert edits(result) == {"shop.shipping": ("weakened", False)}


@pytest.mark.parametrize("is_meant", [False, True])
def test_a_test_may_be_deleted_with_its_code_if_that_is_meant(verify, is_meant):
    tests = HEAD.replace(", voucher", "") + SMALL + LIMIT
    after = {"shop.py": RIGHT.partition("\n\ndef voucher")[0], TESTS: tests}
    result = verify({}, after, update_tests=is_meant)
    assert edits(result) == {"test_empty": ("deleted_with_code", is_meant)}
    assert result.stop_reason == ("accepted" if is_meant else "rejected")
    assert ("--update-tests" in result.message) != is_meant


def test_a_doctest_goes_with_its_function(verify):
    before = {**DOCTESTS, "shop.py": DOCTEST.format(5, 5), TESTS: "def test_a():\n    pass\n"}
    result = verify(before, {"shop.py": "RATE = 1\n"}, update_tests=True)
    assert result.stop_reason == "accepted"
    assert edits(result) == {"shop.shipping": ("deleted_with_code", True)}


def test_every_problem_is_reported_at_once(verify):
    wrong = "\n\ndef test_new():\n    assert voucher('a') == 'a'\n"
    result = verify({}, {"shop.py": DEARER.replace(">=", ">"), TESTS: HEAD + SMALL + EMPTY + wrong})
    assert edits(result) == {"test_limit": ("weakened", False)}
    found = {f.test.rpartition("::")[2]: (f.kind, f.path, f.line) for f in result.failures}
    assert found == {"test_small": ("regression", TESTS, 7), "test_new": ("new", TESTS, 16)}


def test_a_test_command_with_only_an_exit_status_is_judged_too(verify):
    loosened = limit_with("assert shipping(50) >= 0")
    result = verify({}, {"shop.py": BUGGY, **loosened}, test_cmd="python -m pytest -q")
    assert list(edits(result).values()) == [("weakened", False)]
