import pytest

from repairer.locate.evidence import FailingTest, describe_failures
from repairer_sandboxes.messages import Failure, Frame

TEST = Frame("tests/test_a.py", 4, "test_a", "assert mean([]) == 0")
MEAN = Frame("a.py", 2, "mean", "return total / len(items)", {"other": "1", "items": "[]"})


def failing(name, *frames, regression=False, kind="ZeroDivisionError", **fields):
    return FailingTest(name, Failure(kind, "it broke", frames, **fields), regression=regression)


def test_shows_the_error_its_frames_their_values_and_the_output():
    test = failing("t::a", TEST, MEAN, compared=("3", "==", "4"), output="printed\n")
    assert describe_failures([test]).splitlines() == [
        "Failing: 1 test",
        "",
        "t::a",
        "  ZeroDivisionError: it broke",
        "  compared: 3 == 4",
        "  at tests/test_a.py:4 in test_a: assert mean([]) == 0",
        "  at a.py:2 in mean: return total / len(items)",
        "      items = []",
        "      other = 1",
        "  output, at its end:",
        "    printed",
    ]


def test_a_shared_cause_is_told_once():
    text = describe_failures([failing(f"t::a{n}", TEST, MEAN) for n in range(400)])
    assert text.count("in mean") == 1
    assert "likewise 393 more tests" in text


def test_regressions_stand_apart_and_first():
    text = describe_failures([failing("t::old", MEAN), failing("t::new", MEAN, regression=True)])
    marks = ["Regressions", "t::new", "Failing", "t::old"]
    assert sorted(marks, key=text.index) == marks


@pytest.mark.parametrize("cycle", [[MEAN], [MEAN, Frame("a.py", 9, "again")]])
def test_a_recursion_keeps_its_first_and_last_round(cycle):
    text = describe_failures([failing("t::a", TEST, *cycle * 300)])
    assert text.count("in mean") == 2
    assert f"repeats: {298 * len(cycle)} frames" in text


@pytest.mark.parametrize("limit", [200, 1000, 6000])
def test_many_causes_stay_within_the_limit(limit):
    tests = [
        failing(f"t::a{n}", Frame("a.py", n, "f", "x" * 999, {"x": "y" * 999}), regression=n % 2)
        for n in range(400)
    ]
    text = describe_failures(tests, limit)
    assert len(text) <= limit
    assert limit < 1000 or "Not shown:" in text


def test_a_value_keeps_its_spaces():
    frame = Frame("a.py", 2, "pad", "return row", {"row": "'a   b'", "grid": "[[1],\n  [2]]"})
    text = describe_failures([failing("t::a", frame, compared=("'a  '", "==", "'a '"))])
    for part in ("row = 'a   b'", "grid = [[1], [2]]", "'a  ' == 'a '"):
        assert part in text
