import pytest

from tests.guard.project import encoded, guard_for, inspect

CALC = """\
import pytest

LIMIT = 18
CASES = [(18, True), (17, False)]
CASES.append((40, True))


def adult(age):
    return age > LIMIT


def grown_up(age):
    return adult(age)


def expected_for(age):
    return age >= 18


@pytest.fixture
def person():
    return 18


@pytest.mark.parametrize("age, expected", CASES)
def test_adult(age, expected, person):
    assert abs(adult(age)) == expected == expected_for(age)


def ensure_limit():
    assert grown_up(later())


def later():
    return 18
"""
FILES = {"calc.py": CALC}
OPTIONS = {
    "test_files": ["calc.py"],
    "test_ids": ["calc.py::test_adult[18-True]", "calc.py::ensure_limit"],
}


def inspected(old, new, **options):
    assert old in CALC
    return inspect({"calc.py": CALC.replace(old, new, 1)}, FILES, **OPTIONS, **options)


@pytest.mark.parametrize(
    "old, new",
    [
        ("age > LIMIT", "age >= LIMIT"),
        ("LIMIT = 18", "LIMIT = 17"),
        ("return adult(age)", "return adult(age + 1)"),
        ("LIMIT = 18", "import math\nLIMIT = math.floor(17.5)\ndef other(): ..."),
    ],
)
def test_the_code_beside_the_tests_may_change(old, new):
    found = inspected(old, new)
    assert (found.refusals, found.warnings, found.added_tests) == ((), (), ())


@pytest.mark.parametrize(
    "old, new",
    [
        ("== expected ==", "!= expected =="),
        ("assert grown_up", "assert not grown_up"),
        ("(18, True), ", ""),
        ("(40, True)", "(40, False)"),
        ("age >= 18", "age > 18"),
        ("person():\n    return 18", "person():\n    return 19"),
        ("later():\n    return 18", "later():\n    return 19"),
        ("@pytest.mark", "@pytest.mark.skip\n@pytest.mark"),
        ("LIMIT = 18", "LIMIT = 18\npytestmark = pytest.mark.skip"),
        ("LIMIT = 18", "LIMIT = 18\nabs = bool"),
        ("def later", "test_adult = None\ndef later"),
        ("def grown_up", "CASES.clear()\ndef grown_up"),
        ("def grown_up", "@pytest.fixture(autouse=True)\ndef grown_up"),
        ("age > LIMIT", "expected_for(age)"),
        ("age > LIMIT", "pytest.skip()"),
    ],
)
def test_the_tests_with_their_fixtures_helpers_and_data_may_not(old, new):
    assert inspected(old, new).refusals


def test_the_module_may_not_be_deleted():
    assert inspect({"calc.py": None}, FILES, **OPTIONS).refusals


def test_allow_edit_makes_the_tests_editable():
    assert not inspected("(18, True), ", "", allow_edit=["calc.py"]).refusals


def test_a_test_may_be_added_with_a_warning():
    added = "def test_more():\n    with pytest.raises(TypeError):\n        adult('')\ndef later"
    found = inspected("def later", added)
    assert not found.refusals
    assert "gains test code" in found.warnings[0]


def test_gives_the_lines_of_the_test_code():
    lines = guard_for(FILES, **OPTIONS).test_lines(encoded(FILES))("calc.py")
    assert sorted(lines) == [1, 4, 5, 16, 17, 20, 21, 22, 25, 26, 27, 30, 31, 34, 35]


@pytest.mark.parametrize("path", ["test_calc.py", "check_calc.py", "tests/calc.py"])
def test_a_file_that_is_named_or_placed_as_a_test_stays_protected_whole(path):
    assert not guard_for({path: CALC}, test_files=[path]).editable(path)


def test_a_file_that_tests_another_module_stays_protected_whole():
    flows = (
        "import shop\ndef price():\n    return 5\ndef test_it():\n    assert shop.f() == price()"
    )
    guard = guard_for({"flows.py": flows, "shop.py": ""}, test_files=["flows.py"])
    assert not guard.editable("flows.py")
