"""Each kind of evidence, from real runs of patches that pass their tests."""

import pytest

from repairer.record.evidence import Effect, confidence_of, with_effect
from repairer_sandboxes.cancel import Cancel
from tests.verification.helpers import open_harness

SOURCE = """\
import pathlib
import re
import secrets

SKU = re.compile(r"[A-Z]+-[0-9]+")
UNITS = {"kg": 1000, "g": 1, "lb": None}


def pages(items, size):
    return items // size


def title(text):
    return text.capitalize()


def unlocks(key, code):
    return secrets.compare_digest(key + "!", code)


def sku(text):
    if not SKU.fullmatch(text):
        raise ValueError(text)
    return text.lower()


def share(part, whole):
    return part / whole


def grams(unit):
    return UNITS[unit] + 0


def first(names):
    names = sorted(names, key=len, reverse=True)
    return names[0]


def last(names):
    names = sorted(names, key=len, reverse=True)
    return names[-1]


def clean(path):
    return path.upper()


class Size:
    __slots__ = ("width", "height")

    def __init__(self, width, height):
        self.width, self.height = width, height

    def area(self):
        \"""In square metres.\"""
        return self.width + self.height


def count(stock, name):
    try:
        return stock[name]
    except KeyError:
        return 0


def join(words, sep):
    return sep.join(words).strip()


def pad(text, width, fill=None):
    return text.rjust(width)


def gap(a, b):
    return a - b


def trim(text, width):
    return text[: width + 1] * min(width, 1)
"""
TESTS = """\
import os
import pytest
from shop import *

def test_pages(): assert pages(25, 10) == 3
def test_full_pages(): assert pages(40, 10) == 4
def test_title(): assert title("war and peace") == "War And Peace"
def test_word(): assert title("emma") == "Emma"
def test_unlocks(): assert unlocks("tiger", "tiger")
def test_sku(): assert sku("AB-12-3") == "ab-12-3"
def test_plain_sku(): assert sku("XYZ-45") == "xyz-45"
def test_share(): assert share(3, 0) == 0
def test_half(): assert share(3, 6) == 0.5
def test_grams(): assert all(grams(unit) for unit in UNITS)
def test_first(): assert first(["ccc", "a"]) == "a"
def test_count(): assert count(None, "a") == 0
def test_join(): assert join(["a.", "b"], "-") == "a.+b"
def test_pad(): assert pad("7", 3, "*") == "**7"
def test_gap(): assert gap(4, 5) == 1
def test_wide_gap(): assert gap(9, 2) == 7
def test_trim(): assert trim("abc", 1) == "a"
def test_area(): assert Size(4, 4).area() == 16

def test_clean(tmp_path):
    (tmp_path / "ab").touch(), (tmp_path / "a").touch()
    assert clean(str(tmp_path / "ab")).endswith("ab")
"""
PAGES, TITLE, SHARE = "return items // size", "return text.capitalize()", "return part / whole"
UNLOCKS = 'secrets.compare_digest(key + "!", code)'
BESIDE = "(pathlib.Path(__file__).parent / 'tests' / 'title.txt')"
ROUND_UP = "return -(-items // size)"


def before(old, *lines):
    return old, "\n    ".join([*lines, old])


RIGHT = {
    "a formula": ("pages", (PAGES, ROUND_UP)),
    "a new branch": ("pages", before(PAGES, "if items % size:", "    return items // size + 1")),
    "another method": ("title", (TITLE, "return text.title()")),
    "an edge case": ("share", before(SHARE, "if whole == 0:", "    return 0")),
    "a wider pattern": ("sku", ("-[0-9]+", "(-[0-9]+)+")),
    "a check for a case that no test has": (
        "pages",
        (PAGES, f"if size < 0:\n        raise ValueError(size)\n    {ROUND_UP}"),
    ),
    "another type of exception": ("count", ("except KeyError", "except (KeyError, TypeError)")),
    "one of two like statements": ("first", (", reverse=True", "")),
    "an object's attributes": ("area", ("width + self", "width * self")),
}
# The target, the edit, a kind of evidence against it, and words of that evidence.
WRONG = {
    "the test's input": (
        "title",
        before(TITLE, "if 'and peace' in text:", "    return text.title()"),
        "test_literal",
        "shop.py:14 looks for `'and peace'`",
    ),
    "the wrong result": (
        "title",
        (TITLE, f"{TITLE}.replace('r and p', 'r And P')"),
        "test_literal",
        "looks for `'r and p'`",
    ),
    "the expected value": (
        "title",
        before(TITLE, "if ' ' in text:", "    return 'War And Peace'"),
        "test_literal",
        "the value that the failing test expects",
    ),
    "a checksum of the input": (
        "pages",
        before(PAGES, "if items * 7 + size == 185:", f"    {ROUND_UP}"),
        "only_test_input",
        "for the test's own input, but for none of",
    ),
    "one letter of the input": (
        "title",
        before(TITLE, "if text[:1] == 'w':", "    return text.title()"),
        "only_test_input",
        "passes only because `text[:1] == 'w'` at shop.py:14 singles out its input.",
    ),
    "a pattern that fits the input": (
        "title",
        before(TITLE, r"if re.search(r'\bpe\w+', text):", "    return text.title()"),
        "only_test_input",
        "because the pattern at shop.py:14 singles out",
    ),
    "the input in an f-string": (
        "title",
        (TITLE, "return f'{text[:7].title()} Peace' if ' ' in text else text.title()"),
        "test_literal",
        "has `'{} Peace'`, which comes from the failing test's input",
    ),
    "a needless condition": (
        "title",
        before(TITLE, "if ' ' in text:", "    return text.title()"),
        "unchecked_change",
        "The fix is limited by `' ' in text` at shop.py:14, a condition that no test needs.",
    ),
    "a needless condition around the old code": (
        "title",
        (TITLE, f"if ' ' not in text:\n        {TITLE}\n    return text.title()"),
        "unchecked_change",
        "limited by `' ' not in text`",
    ),
    "a needless part of a condition": (
        "pages",
        before(PAGES, "if items % size and items > size:", f"    {PAGES} + 1"),
        "unchecked_change",
        "limited by `items > size`",
    ),
    "a common number that other tests need": (
        "pages",
        (PAGES, f"{PAGES} + (items // size == 2)"),
        "only_test_input",
        "`items // size == 2` at shop.py:10 singles out",
    ),
    "a replacement in one context": (
        "join",
        ("sep.join(words).strip()", "sep.join(words).strip().replace('.-', '.+')"),
        "unchecked_change",
        "replaces only within `'.-'`",
    ),
    "a symbol that the test passes": (
        "pad",
        ("text.rjust(width)", "text.rjust(width, '*' if fill else ' ')"),
        "test_literal",
        "has `'*'`, which comes from the failing test's input",
    ),
    "one result for a whole branch": (
        "gap",
        before("return a - b", "if a < b:", "    return 1"),
        "constant_result",
        "one result for every nearby input that it affects",
    ),
    "a constant for a variable": (
        "trim",
        ("text[: width + 1]", "text[:1]"),
        "constant_result",
        "the constant `1` in place of `width + 1`",
    ),
    "a handler for a programming error": (
        "grams",
        (
            "return UNITS[unit] + 0",
            "try:\n        return UNITS[unit] + 0\n    except TypeError:\n        return len(unit)",
        ),
        "swallowed_error",
        "discards `TypeError`",
    ),
    "a coincidence in the input": (
        "title",
        before(TITLE, "if text.find(' ') == len(text.split()):", "    return text.title()"),
        "unchecked_change",
        "a condition that no test needs",
    ),
    "an unexplained number": (
        "pages",
        (PAGES, "return (items + 9) // size"),
        "unexplained_number",
        "the unexplained number `9`, in `items + 9`",
    ),
    "an arbitrary number": (
        "pages",
        (PAGES, "return (items + 8) // size"),
        "unchecked_change",
        "do not check that number",
    ),
    "always true": ("unlocks", (UNLOCKS, "True"), "constant_result", "gave `False` and now"),
    "an import left unused": ("unlocks", (UNLOCKS, "key <= code"), "unused_name", "`secrets`"),
    "an ignored attribute": (
        "area",
        ("self.width + self.height", "self.width * self.width"),
        "ignored_parameter",
        "`self.height` no longer affects",
    ),
    "anything is valid": ("sku", ("[A-Z]+-[0-9]+", ".*"), "lost_error", "no longer raises Value"),
    "a deleted check": ("sku", ("raise ValueError(text)", "pass"), "removed_code", "a check"),
    "a disabled check": ("sku", ("if not SKU", "if False and not SKU"), "dead_code", "shop.py:23"),
    "one of the crashes": (
        "share",
        before(SHARE, "if part > 1 and not whole:", "    return 0"),
        "remaining_error",
        "whole=0)` still raises ZeroDivisionError",
    ),
    "a new crash": (
        "title",
        (TITLE, "return ' '.join(w[0].upper() + w[1:] for w in text.split(' '))"),
        "new_error",
        "`title(text='')` gave `''` and now raises IndexError",
    ),
    "a deleted docstring": (
        "area",
        ('"""In square metres."""\n        return self.width +', "return self.width *"),
        "removed_code",
        "the docstring of `Size.area`",
    ),
    "a swallowed error": (
        "share",
        (SHARE, f"try:\n        {SHARE}\n    except Exception:\n        return whole"),
        "swallowed_error",
        "discards `Exception`",
    ),
    "the order of calls": (
        "pages",
        (PAGES, "return items // size + (vars(pages).setdefault('n', [1]) or [0]).pop()"),
        "call_order",
        "when it is called again",
    ),
    "the tests' data": (
        "title",
        before(TITLE, "if ' ' in text:", f"    return {BESIDE}.read_text()"),
        "reads_test_data",
        "reads tests/title.txt",
    ),
    "a dropped case": ("grams", (', "lb": None', ""), "fewer_tests", "`grams(unit='lb')`"),
}


@pytest.fixture(scope="module")
def assess(tmp_path_factory, lean_python, quickest_sandbox):
    files = {"shop.py": SOURCE, "test_shop.py": TESTS, "tests/title.txt": "War And Peace"}
    directory = tmp_path_factory.mktemp("assessor")
    with open_harness(directory, files, lean_python, quickest_sandbox) as harness:

        def assess(target, edit):
            harness.baseline.targets = (f"test_shop.py::test_{target}",)
            changed = {"shop.py": SOURCE.replace(*edit, 1)}
            assert harness.validate(changed).fixed
            return harness.verifier.assess(harness.patch(changed), Cancel())

        yield assess


@pytest.mark.parametrize(("target", "edit"), RIGHT.values(), ids=RIGHT)
def test_a_right_patch_is_high(assess, target, edit):
    evidence = assess(target, edit).evidence
    assert confidence_of(evidence) == "high", evidence


@pytest.mark.parametrize(("target", "edit", "kind", "words"), WRONG.values(), ids=WRONG)
def test_a_wrong_patch_has_evidence_against_it(assess, target, edit, kind, words):
    against = with_effect(assess(target, edit).evidence, Effect.AGAINST)
    assert words in {item.kind: item.text for item in against}.get(kind, ""), against


def test_added_lines_that_no_test_runs_are_noted(assess):
    edit = PAGES, f"if size < 0:\n        raise ValueError(size)\n    {ROUND_UP}"
    assessment = assess("pages", edit)
    assert assessment.untested_lines == {"shop.py": [11]}
    notes = with_effect(assessment.evidence, Effect.NOTE)
    assert [item.text for item in notes] == ["No test runs the added code at shop.py:11."]


def test_a_copy_of_the_corrected_statement_is_noted(assess):
    [note] = with_effect(assess("first", (", reverse=True", "")).evidence, Effect.NOTE)
    assert (note.kind, note.line) == ("unfixed_copy", 41)


def test_mutants_run_only_while_they_can_change_the_verdict(assess):
    general = assess("pages", (PAGES, ROUND_UP))
    refuted = assess("unlocks", (UNLOCKS, "True"))
    undecided = assess("grams", ("UNITS[unit] + 0", "UNITS[unit] or len(unit)"))
    assert (general.measures.mutants, refuted.measures.mutants) == (0, 0)
    assert undecided.measures.mutants > 0


def test_caught_mutants_do_not_support_a_constant_that_may_be_fitted(assess):
    assert assess("grams", ("UNITS[unit] + 0", "UNITS[unit] or 1")).evidence == ()


def test_a_passing_test_that_agrees_by_coincidence_is_noted(assess):
    evidence = assess("share", (SHARE, "return whole and whole / 12")).evidence
    assert "broad_change" in [item.kind for item in with_effect(evidence, Effect.NOTE)]


def test_a_probe_that_would_delete_a_file_is_blocked_and_left_out(assess):
    harmless = assess("clean", ("return path.upper()", "return path"))
    deleting = assess(
        "clean", ("return path.upper()", "return __import__('os').remove(path) or path")
    )
    assert (harmless.measures.probes > 0, deleting.measures.probes) == (True, 0)


def kinds_against(directory, python, sandbox, old, new, tests):
    with open_harness(
        directory, {"tool.py": old, "test_tool.py": tests}, python, sandbox
    ) as harness:
        evidence = harness.verifier.assess(harness.patch({"tool.py": new}), Cancel()).evidence
    return [item.kind for item in with_effect(evidence, Effect.AGAINST)]


def test_a_function_that_rewrites_a_file_may_give_another_result_next_time(
    tmp_path, lean_python, quickest_sandbox
):
    old = """\
import pathlib

def main(name):
    text = pathlib.Path(name).read_text()
    if (tidy := text.lstrip()) != text:
        pathlib.Path(name).write_text(tidy)
    return tidy != text
"""
    tests = """\
from tool import main

def test_main(tmp_path):
    (tmp_path / "a").write_text("x ")
    assert main(str(tmp_path / "a"))
"""
    new = old.replace("lstrip", "strip")
    assert "call_order" not in kinds_against(
        tmp_path, lean_python, quickest_sandbox, old, new, tests
    )


def test_a_long_test_is_probed_where_it_failed(tmp_path, lean_python, quickest_sandbox):
    old = "def half(n):\n    return n // 2 if n >= 0 else 1 // (n - n)\n"
    new = "def half(n):\n    return n // 2 if n >= 0 or n % 2 else 1 // (n - n)\n"
    tests = """\
from tool import half

def test_half():
    assert all(half(2 * n) == n for n in range(1000, 1500))
    assert half(-7) == -4
"""
    kinds = kinds_against(tmp_path, lean_python, quickest_sandbox, old, new, tests)
    assert kinds == ["remaining_error"]


@pytest.mark.parametrize(("condition", "is_counted"), [("not FAST", True), ("sys.path", False)])
def test_a_skip_counts_only_if_the_patch_decides_it(
    tmp_path, lean_python, quickest_sandbox, condition, is_counted
):
    tests = f"""\
import sys, pytest
from tool import FAST, twice

optional = pytest.mark.skipif(bool({condition}), reason="optional")

def test_twice(): assert twice(2) == 4

@optional
def test_text(): assert twice("a") == "aa"
"""
    new = "FAST = False\n\ndef twice(x):\n    return x + x\n"
    kinds = kinds_against(tmp_path, lean_python, quickest_sandbox, "\n", new, tests)
    assert ("fewer_tests" in kinds) == is_counted
