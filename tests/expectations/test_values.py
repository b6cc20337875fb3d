"""Editing expected values. Each case runs the real recorder on an instrumented test, in process."""

import builtins
import textwrap
from types import SimpleNamespace

import msgspec
import pytest

from repairer.expectations.assertions import find_assertions, instrument
from repairer.expectations.strings import CannotUpdate
from repairer.expectations.values import update_assertion
from repairer.propose.templates.rewriting import Code, Edit
from repairer.python.source import Source
from repairer_sandboxes.guest.mismatches import MismatchRecorder
from repairer_sandboxes.guest.requests import RECORDER_NAME
from repairer_sandboxes.messages import Mismatch

PATH = "test_it.py"
HEADER = """\
import collections, dataclasses, enum, re, textwrap, unittest
from contextlib import nullcontext
from datetime import date
from unittest import mock
import pytest
from textwrap import dedent
self = unittest.TestCase()
Point = dataclasses.make_dataclass("Point", ["x", "y"])
Colour = enum.Enum("Colour", "RED BLUE")
def fail(message): raise ValueError(message)
def test():
"""


def run(text, actual):
    namespace = {"f": lambda *arguments: actual_value(actual, namespace, arguments)}
    exec(compile(text, PATH, "exec"), namespace)
    namespace["test"]()


def actual_value(actual, namespace, arguments):
    return eval(actual, {**namespace, "x": arguments[0] if arguments else None})


@pytest.fixture
def update(monkeypatch):
    """Return a function that updates a test's body, in which `f(x)` evaluates `actual`."""
    monkeypatch.setattr(builtins, RECORDER_NAME, None, raising=False)

    def updated(body, actual):
        text = HEADER + textwrap.indent(body, "    ") + "\n"
        code = Code(Source(text.encode()))
        assertions = list(find_assertions(PATH, code))
        sent = []
        recorder = MismatchRecorder(
            SimpleNamespace(send=lambda tag, body: sent.extend(body["mismatches"])),
            SimpleNamespace(relative=lambda name: name if name == PATH else None),
            SimpleNamespace(current_id="test"),
        )
        recorder.pytest_runtest_setup(SimpleNamespace(iter_markers=lambda name: ()))
        run(instrument(code, dict(enumerate(assertions))), actual)
        assert sent
        spans = set()
        for mismatch in msgspec.convert(sent, list[Mismatch]):
            found = update_assertion(assertions[mismatch.assertion], mismatch, lambda path: code)
            spans.update(edit.span for edit in found.edits)
        text = Edit(tuple(sorted(spans)), 0).apply(text)
        run(text, actual)
        return textwrap.dedent(text.removeprefix(HEADER)).removesuffix("\n")

    return updated


def cases(table):
    """Read cases of the form `actual`, `---`, old body, `---`, new body."""
    rows = [part.strip("\n").split("\n---\n") for part in table.split("\n====\n")]
    return [pytest.param(*row, id=row[1][:40]) for row in rows]


ONE_LINE = [
    ("2", "assert f() == 1", "assert f() == 2"),
    ("-2", "assert 1 == f(), 'why'", "assert -2 == f(), 'why'"),
    ("False", "assert f() is True", "assert f() is False"),
    ("'b'", "assert f() == None", 'assert f() == "b"'),
    ("x * 2", "assert f(1) == 1 and f(2) == 2", "assert f(1) == 2 and f(2) == 4"),
    ("'Hi!'", "assert f() == 'Hi'", "assert f() == 'Hi!'"),
    ('"it\'s"', "assert f() == 'its'", 'assert f() == "it\'s"'),
    ("'a\"b\\'c'", "assert f() == 'a\"b'", "assert f() == 'a\"b\\'c'"),
    ("'é è'", "assert f() == '\\u00e9'", "assert f() == '\\u00e9 \\xe8'"),
    ("'é è'", "assert f('ü') == 'é'", "assert f('ü') == 'é è'"),
    ("r'\\d\\w'", "assert f() == r'\\d'", "assert f() == r'\\d\\w'"),
    ("'\\\\d\\n'", "assert f() == r'\\d'", "assert f() == '\\\\d\\n'"),
    ("b'a\\xff'", "assert f() == b'a'", "assert f() == b'a\\xff'"),
    ("''", "assert f() == 'a'", "assert f() == ''"),
    ("'a'", "assert f() == ''", "assert f() == 'a'"),
    ("'n=1; {}'", "n = 1; assert f() == f'n={n}.'", "n = 1; assert f() == f'n={n}; {{}}'"),
    ("'Hey 1'", "assert f() == 'Hi %d' % 1", "assert f() == 'Hey %d' % 1"),
    ("'Hey 1'", "assert f() == 'Hi {}'.format(1)", "assert f() == 'Hey {}'.format(1)"),
    ("'1 b'", "assert f() == str(1) + ' a'", "assert f() == str(1) + ' b'"),
    ("'a,x,b'", "assert f() == ','.join(['a', 'b'])", "assert f() == ','.join(['a', \"x\", 'b'])"),
    ("['a', 'c']", "assert f() == 'a b'.split()", "assert f() == 'a c'.split()"),
    ("[16, 3]", "assert f() == [0x10, 2]", "assert f() == [0x10, 3]"),
    ("[0, 1, 2, 3]", "assert f() == [1, 2]", "assert f() == [0, 1, 2, 3]"),
    ("[2]", "assert f() == [1, (2), 3]", "assert f() == [(2)]"),
    ("(1,)", "assert f() == (1, 2)", "assert f() == (1,)"),
    ("(1, 2)", "assert f() == [1, 2]", "assert f() == (1, 2)"),
    ("[]", "assert f() == [1]", "assert f() == []"),
    ("set()", "assert f() == {1}", "assert f() == set()"),
    ("{1, 2, 4}", "assert f() == {2, 3, 1}", "assert f() == {2, 1, 4}"),
    ("{1, 4}", "assert f() == set([3, 1])", "assert f() == set([1, 4])"),
    ("{2: 5, 1: 0}", "assert f() == {1: 0, 2: 0}", "assert f() == {1: 0, 2: 5}"),
    ("{1: 0, 3: [1]}", "assert f() == {1: 0}", "assert f() == {1: 0, 3: [1]}"),
    ("{'b': 1}", "assert f() == {'a': 1}", "assert f() == {'b': 1}"),
    ("{'a': 2}", "assert f() == dict(a=1)", "assert f() == dict(a=2)"),
    ("[object(), 2]", "assert f() == [mock.ANY, 1]", "assert f() == [mock.ANY, 2]"),
    ("collections.Counter('aa')", "assert f() == {'a': 1}", "assert f() == {'a': 2}"),
    ("date(2001, 2, 4)", "assert f() == date(2001, 2, 3)", "assert f() == date(2001, 2, 4)"),
    ("[date(2001, 2, 4)]", "assert f() == []", "assert f() == [date(2001, 2, 4)]"),
    ("Point(1, 3)", "assert f() == Point(1, 2)", "assert f() == Point(1, 3)"),
    ("Colour.BLUE", "assert f() is Colour.RED", "assert f() is Colour.BLUE"),
    ("str", "assert f() is int", "assert f() is str"),
    (
        "2.71828",
        "assert f() == pytest.approx(3.14, abs=0.01)",
        "assert f() == pytest.approx(2.72, abs=0.01)",
    ),
    (
        "[0.1 + 0.2, 0.2 + 0.4]",
        "assert f() == pytest.approx([0.3, 0.5])",
        "assert f() == pytest.approx([0.3, 0.6])",
    ),
    ("'Error: no such key: a'", "assert 'no such name' in f()", "assert 'no such key' in f()"),
    (
        "'Usage - run it'",
        "assert f().startswith('Usage: run')",
        "assert f().startswith('Usage - run')",
    ),
    ("2", "self.assertEqual(1, f(), 'why')", "self.assertEqual(2, f(), 'why')"),
    ("2", "self.assertTrue(f() == 1)", "self.assertTrue(f() == 2)"),
    ("[4, 2, 1]", "self.assertCountEqual(f(), [1, 2])", "self.assertCountEqual(f(), [4, 1, 2])"),
    ("2 / 3", "self.assertAlmostEqual(f(), 0.33, 2)", "self.assertAlmostEqual(f(), 0.67, 2)"),
    ("'one two four'", "self.assertIn('one two three', f())", "self.assertIn('one two four', f())"),
    (
        "fail('x: must be above zero (got 0)')",
        "with pytest.raises(ValueError, match='must be over zero'): f()",
        "with pytest.raises(ValueError, match='must be above zero'): f()",
    ),
    (
        "fail('bad (really).')",
        "with pytest.raises(ValueError, match=r'^bad\\.$'): f()",
        "with pytest.raises(ValueError, match=r'^bad \\(really\\)\\.$'): f()",
    ),
    (
        "fail('a [b] is wrong')",
        "with pytest.raises(ValueError, match=re.escape('a [b] is bad')): f()",
        "with pytest.raises(ValueError, match=re.escape('a [b] is wrong')): f()",
    ),
    (
        "fail('too low')",
        "with pytest.raises(ValueError, match='negative'): f()",
        "with pytest.raises(ValueError, match='too low'): f()",
    ),
    (
        "fail('too low')",
        "self.assertRaisesRegex(ValueError, 'too small', f)",
        "self.assertRaisesRegex(ValueError, 'too low', f)",
    ),
    (
        "fail('too low')",
        "with self.assertRaisesRegex(ValueError, 'too small'): f()",
        "with self.assertRaisesRegex(ValueError, 'too low'): f()",
    ),
]

SEVERAL_LINES = cases(r'''
"a\nx\nb\n"
---
assert f() == dedent("""\
    a
    b
""")
---
assert f() == dedent("""\
    a
    x
    b
""")
====
"a\nb\n  c"
---
expected = """
    a
    b
"""
assert f() == textwrap.dedent(expected).strip()
---
expected = """
    a
    b
      c
"""
assert f() == textwrap.dedent(expected).strip()
====
"one\nnew\ntwo!\n"
---
assert f() == (
    "one\n"
    "two\n"
    "three\n"
)
---
assert f() == (
    "one\n"
    "new\n"
    "two!\n"
)
====
{"a": 1, "c": 4, "d": 5}
---
assert f() == {
    "a": 1,  # First.
    "b": 2,  # Gone.
    "c": 3,  # Third.
}
---
assert f() == {
    "a": 1,  # First.
    "c": 4,  # Third.
    "d": 5,
}
====
[1, 2, 3]
---
assert f() == [1,
               2]
---
assert f() == [1,
               2,
               3]
====
x > 1
---
for number, expected in [(1, False), (2, False), (0, False)]:
    assert f(number) == expected
---
for number, expected in [(1, False), (2, True), (0, False)]:
    assert f(number) == expected
====
x.x
---
for point, expected in [(Point(1, 0), 1), (Point(2, 0), 1)]:
    assert f(point) == expected
---
for point, expected in [(Point(1, 0), 1), (Point(2, 0), 2)]:
    assert f(point) == expected
====
x.upper()
---
table = {"a": "a", "B": "B"}
for text, expected in table.items():
    assert f(text) == expected
---
table = {"a": "A", "B": "B"}
for text, expected in table.items():
    assert f(text) == expected
====
x.upper()
---
for case in [{"in": "a", "out": "a"}, {"in": "B", "out": "B"}]:
    assert f(case["in"]) == case["out"]
---
for case in [{"in": "a", "out": "A"}, {"in": "B", "out": "B"}]:
    assert f(case["in"]) == case["out"]
====
x.upper()
---
def check(text, expected=None):
    if expected is None:
        expected = text
    self.assertEqual(f(text), expected, f"not {expected}")
check("A")
check("a", "a")
check(
    "b",
    expected="b",
)
---
def check(text, expected=None):
    if expected is None:
        expected = text
    self.assertEqual(f(text), expected, f"not {expected}")
check("A")
check("a", "A")
check(
    "b",
    expected="B",
)
====
x + 1
---
expected = 1
assert f(1) == expected
expected = 2
assert f(2) == expected
---
expected = 2
assert f(1) == expected
expected = 3
assert f(2) == expected
====
x + 1
---
for n, outcome in [(1, nullcontext(1)), (2, nullcontext(3))]:
    with outcome as expected:
        assert f(n) == expected
---
for n, outcome in [(1, nullcontext(2)), (2, nullcontext(3))]:
    with outcome as expected:
        assert f(n) == expected
''')


@pytest.mark.parametrize(("actual", "old", "new"), [*ONE_LINE, *SEVERAL_LINES])
def test_only_the_differing_part_is_edited_and_the_style_is_kept(update, actual, old, new):
    assert update(old, actual) == new


@pytest.mark.parametrize(
    ("actual", "body"),
    [
        ("x.upper()", "text = 'a'\nassert f(text) == text"),
        ("x.upper()", "text = 'a'\nresult = f(text)\nassert result == text"),
        ("x.upper()", "def check(text):\n    assert f(text) == text\ncheck('a')"),
        ("x.upper()", "def check(a, b):\n    assert f(a) == b\ntext = 'a'\ncheck(text, text)"),
        ("x.upper()", "for case in [{1: 'a'}]:\n    assert f(case[1]) == case[1]"),
        ("None", "calls = []\nf(calls.append)\nassert calls == [f()]"),
        ("None", "assert Point(1, 2) == Point(1, 3)"),
        ("x", "assert f(1) == f(2)"),
        ("3", "assert f() in [1, 2]"),
        ("3", "assert f() is None"),
        ("object()", "assert f() == 1"),
        ("type('Odd', (), {'__repr__': lambda _: 'eval(\"1\")'})()", "assert f() == 1"),
        ("'x ' * 1000", "assert 'a warning' in f()"),
    ],
)
def test_an_input_is_never_edited_and_only_plain_values_are_written(update, actual, body):
    with pytest.raises(CannotUpdate):
        update(body, actual)


def test_an_exception_that_is_not_raised_is_no_mismatch(update):
    with pytest.raises(AssertionError, match="ValueError not raised"):
        update("with self.assertRaisesRegex(ValueError, 'bad'): f()", "1")
