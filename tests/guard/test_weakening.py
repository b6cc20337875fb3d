from textwrap import indent

import pytest

from repairer.guard.edited_tests import EditedTests
from repairer.guard.weakening import WeakeningKind, find_weakenings
from repairer.python.source import Source

REMOVED, NEGATED, LOOSENED, SKIPPED, SWALLOWED = WeakeningKind


def module(body):
    """A file with one test. A body that starts with `@` or `def` is the whole file."""
    is_whole = body.startswith(("@", "def ", "class ", "import ", "CASES", ">>>"))
    return Source((body if is_whole else f"def test_it(self):\n{indent(body, '    ')}\n").encode())


def rows(*cases):
    decorator = f"@pytest.mark.parametrize('n,m', [{', '.join(cases)}])"
    return f"{decorator}\ndef test_it(n, m):\n    assert f(n) == m"


def raises(arguments):
    return f"with pytest.raises({arguments}):\n    f(-1)"


EXACT = "assert f(1) == 5"
HELPER = "def check(n, m):\n    {}\ndef test_it():\n    check(1, 5)"


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        (EXACT, "assert True", REMOVED),
        (EXACT, "pass", REMOVED),
        (EXACT, "f(1) == 5", REMOVED),
        (EXACT, "assert f(1) == 5 or True", REMOVED),
        (EXACT, "assert (f(1) == 5, 'message')", REMOVED),
        (EXACT, f"return\n{EXACT}", REMOVED),
        (EXACT, "def test_other():\n    assert g()", REMOVED),
        (EXACT, f"def test_it():\n    {EXACT}\ndef test_it():\n    pass", REMOVED),
        (f"{EXACT} and f(2) == 6", EXACT, REMOVED),
        (rows("(1, 2)", "(3, 4)"), rows("(1, 2)"), REMOVED),
        ("for n in [1, 2]:\n    assert f(n)", "for n in [1]:\n    assert f(n)", REMOVED),
        (HELPER.format("assert f(n) == m"), HELPER.format("f(n)"), REMOVED),
        (EXACT, "assert f(1) != 5", LOOSENED),
        (EXACT, "assert not f(1) == 5", LOOSENED),
        (EXACT, "assert f(1) in (5, 7)", LOOSENED),
        (EXACT, "assert f(1) >= 5", LOOSENED),
        (EXACT, "assert f(1)", LOOSENED),
        (EXACT, "assert f(1) is not None", LOOSENED),
        (EXACT, "assert f(1) == 5 or f(1) == 7", LOOSENED),
        (EXACT, "assert f(1) == f(1)", LOOSENED),
        (EXACT, "assert abs(f(1) - 5) < 3", LOOSENED),
        (EXACT, "assert isinstance(f(1), int)", LOOSENED),
        (EXACT, "assert f(1) == pytest.approx(5, abs=3)", LOOSENED),
        (EXACT, "assert f(1) == mock.ANY", LOOSENED),
        (EXACT, f"if f(1) != 7:\n    {EXACT}", LOOSENED),
        (EXACT, f"if f(1) == 7:\n    return\n{EXACT}", LOOSENED),
        ("assert f(1) < 5", "assert f(1) < 50", LOOSENED),
        ("assert 'no such file' in f(1)", "assert 'no' in f(1)", LOOSENED),
        ("self.assertEqual(f(1), 5)", "self.assertIn(f(1), [5, 7])", LOOSENED),
        ("self.assertAlmostEqual(f(1), 5)", "self.assertAlmostEqual(f(1), 5, places=1)", LOOSENED),
        (raises("KeyError"), raises("Exception"), LOOSENED),
        (raises("KeyError"), raises("(KeyError, TypeError)"), LOOSENED),
        (raises("KeyError, match='negative'"), raises("KeyError"), LOOSENED),
        (raises("KeyError, match='negative'"), raises("KeyError, match='.*'"), LOOSENED),
        (">>> f(1)\n'a b'\n", ">>> f(1)  # doctest: +ELLIPSIS\n'...'\n", LOOSENED),
        ("assert f(1)", "assert not f(1)", NEGATED),
        ("assert 'a' in f(1)", "assert 'a' not in f(1)", NEGATED),
        (EXACT, "with pytest.raises(KeyError):\n    f(1)", NEGATED),
        (EXACT, f"pytest.skip()\n{EXACT}", SKIPPED),
        (EXACT, f"@pytest.mark.xfail\ndef test_it(self):\n    {EXACT}", SKIPPED),
        (EXACT, f"def test_it(self):\n    {EXACT}\npytestmark = pytest.mark.skip", SKIPPED),
        (rows("(1, 2)"), rows("pytest.param(1, 2, marks=pytest.mark.skip)"), SKIPPED),
        (">>> f(1)\n5\n", ">>> f(1)  # doctest: +SKIP\n5\n", SKIPPED),
        (EXACT, f"try:\n    {EXACT}\nexcept AssertionError:\n    pass", SWALLOWED),
        (EXACT, f"with suppress(Exception):\n    {EXACT}", SWALLOWED),
        ("f(1)", "try:\n    f(1)\nexcept KeyError:\n    pass", SWALLOWED),
    ],
)
def test_a_weakening_is_found(old, new, kind):
    assert [found.kind for found in find_weakenings(module(old), module(new))] == [kind]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (EXACT, "assert f(1) == 7"),
        (EXACT, "assert 5 == f(1), 'why'"),
        (EXACT, "assert renamed(1, strict=True) == 5"),
        (EXACT, "result = f(1)\nassert result == 5"),
        (EXACT, f"{EXACT}\nassert f(2) == 6"),
        (EXACT, f"try:\n    {EXACT}\nfinally:\n    close()"),
        ("assert f(1) is True", "assert f(1) is False"),
        ("assert f(1) == True", "assert f(1)"),
        ("assert f(1) == 'a'", "assert f(1) == 'a...'"),
        ("assert f(1)", EXACT),
        ("assert f(1) == pytest.approx(5)", "assert f(1) == pytest.approx(7.5)"),
        ("self.assertEqual(5, f(1))", EXACT),
        ("self.assertTrue('a' in f(1))", "self.assertIn('a', f(1))"),
        ("self.assertRaises(KeyError, f, -1)", raises("KeyError")),
        (raises("KeyError"), raises("KeyError, match='negative'")),
        (raises("KeyError, match='negative'"), raises("ValueError, match='below zero'")),
        (rows("(1, 2)"), rows("(0, 0)", "(1, 3)")),
        (f"{EXACT}\nassert f(2) == 6\nassert f(3) == 7", rows("(1, 5)", "(2, 6)", "(3, 7)")),
        (EXACT, HELPER.format("assert f(n) == m")),
        (f"{EXACT}\nassert g()", f"def test_it():\n    {EXACT}\ndef test_g():\n    assert g()"),
        (">>> f(1)\n5\n", ">>> f(1)\n7\n"),
    ],
)
def test_other_edits_are_not_weakenings(old, new):
    assert find_weakenings(module(old), module(new)) == []


@pytest.mark.parametrize(
    ("old", "new", "values"),
    [
        (EXACT, "assert f(1) == -7", [(2, "5", "-7")]),
        (EXACT, f"{EXACT}\nassert g()", []),
        (f"{EXACT}\nassert g()", EXACT, [(1, "assert g()", "")]),
        ("assert f() == {'a': 1, 'b': 2}", "assert f() == {'a': 1, 'b': 3}", [(2, "2", "3")]),
        ("assert f() == [1]", "assert f() == [1, 2]", [(2, "[1]", "[1, 2]")]),
        ("assert a.old() == 1", "assert a.new() == 1", [(2, "a.old", "a.new")]),
        (rows("(1, 2)", "(3, 4)"), rows("(0, 0)", "(1, 2)", "(3, 5)"), [(1, "4", "5")]),
        (rows("(1, 2)"), rows("(0, 0)", "(1, 2)"), []),
        (raises("KeyError, match='a'"), raises("KeyError, match='b'"), [(2, "'a'", "'b'")]),
        (
            "def f():\n '''\n >>> f()\n 1\n '''",
            "def f():\n '''\n >>> f()\n 2\n '''",
            [(3, "1", "2")],
        ),
    ],
)
def test_changed_values_are_the_smallest_that_differ(old, new, values):
    before, after = ({"test_a.py": module(body).data} for body in (old, new))
    found = EditedTests(before, after, before).in_files(before).values
    assert [(each.line, each.old, each.new) for _, each in found] == values


@pytest.mark.parametrize(("fails_if", "claim"), [("r is None", "r is not None"), ("not r", "r")])
def test_a_conditional_call_of_fail_is_the_same_as_an_assertion(fails_if, claim):
    old, new = module(f"if {fails_if}: pytest.fail('no result')"), module(f"assert {claim}")
    assert find_weakenings(old, new) == find_weakenings(new, old) == []
