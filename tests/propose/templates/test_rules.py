import ast
import re
from pathlib import Path

import pytest

from repairer.propose.templates import proposer
from repairer.propose.templates.proposer import RULES
from tests.propose.templates.cases import CASES, f
from tests.propose.templates.findings import before_and_after, findings, patched

NAMES = {rule.name for rule in RULES} | {"syntax"}


@pytest.fixture
def results(monkeypatch):
    """Return a function that gives each version of the code that one rule produces."""

    def apply_rule(name, code, **evidence):
        monkeypatch.setattr(proposer, "RULES", [rule for rule in RULES if rule.name == name])
        found = findings(code, **evidence)
        return [patched(found, proposal) for proposal in proposer.proposals(found)]

    return apply_rule


@pytest.mark.parametrize(("name", "marked", "evidence"), CASES, ids=[case[0] for case in CASES])
def test_rule_makes_its_repair_and_only_valid_code(results, name, marked, evidence):
    before, after = before_and_after(marked)
    made = results(name, before, **evidence)
    assert after.encode() in made
    for code in made:
        compile(ast.parse(code, feature_version=(3, 8)), "m.py", "exec")


def test_every_rule_has_a_case_and_a_row_in_the_manual():
    manual = (Path(__file__).parents[3] / "docs/templates.md").read_text()
    assert {case[0] for case in CASES} == NAMES
    assert set(re.findall(r"^\| `([a-z-]+)` \|", manual, re.MULTILINE)) == NAMES


@pytest.mark.parametrize(
    ("marked", "encoding"),
    [
        ("def f(a):\r\n\tif a:\r\n<<=>\t\tif not a:\r\n\t\t\treturn\r\n>>\t\tg(a)\r\n", "utf-8"),
        ("def f(a):\n<<=>    if not a:\n        return\n>>    g(a)\n", "utf-8-sig"),
        ("# coding: latin-1\ndef f(é):\n<<=>  if not é:\n    return\n>>  g(é)", "latin-1"),
        (
            "x = 1\n\f\ndef f(a):\n<<=>    if not a:\n        return\n>>    g('\u2028', a)\n",
            "utf-8",
        ),
    ],
)
def test_inserted_lines_follow_the_files_layout_and_encoding(results, marked, encoding):
    before, after = before_and_after(marked)
    assert after.encode(encoding) in results("early-exit", before.encode(encoding))


@pytest.mark.parametrize(
    ("name", "marked"),
    [
        ("variable", f("a, b", "return 'é€😀', <<a=>b>>")),
        ("variable", f("a, b", "return f'é{<<a=>b>>!r:>4}'")),
        ("forgiving-lookup", f("a", "return f\"{a<<[1]=>.get(1, '')>>}\"")),
        ("missing-exit", "def f(a):\n    a += 1<<=>\n    return a>>"),
        ("remove-statement", "def f(a):\n    <<g(a)=>pass>>"),
        ("wrap-in-builtin", f("a", "return g(<<x for x in a=>list(x for x in a)>>)")),
        ("unwrap", f("a", "return <<list(x for x in a)=>(x for x in a)>>")),
        ("off-by-one", f("a", "return <<a=>(a + 1)>> ** 2")),
        ("drop-operand", f("a", "return<<(a + 1)*2=> a + 1>>")),
        ("add-term", f("a", "return <<=>->>g(", "    a,", ")")),
    ],
)
def test_edits_land_on_the_right_characters(results, name, marked):
    before, after = before_and_after(marked)
    assert after.encode() in results(name, before)


def test_a_string_over_several_lines_is_never_indented(results):
    assert results("only-if", f("a", 'a.write("""', 'text""")')) == []


def test_types_seen_at_run_time_order_and_filter_names(results):
    code = f("a, word, size", "return a + 1")
    types = {"a": "int", "word": "str", "size": "int"}
    assert b"size + 1" in results("variable", code, types=types)[0]
    assert not any(b"strip" in made for made in results("call-method", code, types=types))


def test_an_edit_is_also_repeated_at_every_duplicate_statement(results):
    before, after = before_and_after(
        f("a", "return a <<<=><=>> 1") + f("a", "return a <<<=><=>> 1")
    )
    assert after.encode() in results("comparison", before)
