import pytest

from repairer.upgrades.earlier_definitions import EarlierDefinition
from repairer.upgrades.faults import Fault, Kind
from repairer.upgrades.installed import Definition
from tests.upgrades.fakes import Environment


class Earlier(Environment):
    def __init__(self, source="", parameters=()):
        super().__init__("lib", parameters=parameters)
        self._source = source

    def aliases(self, name):
        return []

    def definition(self, name):
        names = {"new": ["lib.new"], "gone": ["lib.gone"], "hidden": []}
        return Definition(source=self._source, names_by_global=names)


def definition(earlier, keyword=""):
    fault = Fault(Kind.KEYWORD if keyword else Kind.NAME, "lib.old", keyword)
    return EarlierDefinition(fault, earlier, Environment("lib.new"))


def test_each_way_to_call_a_function_gets_its_body():
    source = "def old(a, b=1, c=None):\n    warnings.warn('Old')\n    return new(a, b)[c]\n"
    assert [(each.old, each.new) for each in definition(Earlier(source)).inlined()] == [
        ("lib.old(a, b, c)", "lib.new(a, b)[c]"),
        ("lib.old(a, b)", "lib.new(a, b)[None]"),
        ("lib.old(a, c)", "lib.new(a, 1)[c]"),
        ("lib.old(a)", "lib.new(a, 1)[None]"),
    ]


@pytest.mark.parametrize(
    "source",
    [
        "def old(a): return new(a, a)",
        "def old(a, b): return new(a)",
        "def old(a): return gone(a, 1)",
        "def old(a): return hidden(a, 1)",
        "def old(a): return unknown(a, 1)",
        "def old(a): return a._private",
        "def old(a): return new._private(a)",
        "def old(a, b=[]): return new(b, a)",
        "def old(a, *more): return new(more, a)",
        "def old(a): return [n for n in a]",
        "def old(a):\n    check(a)\n    return new(a)",
        "async def old(a): return new(a)",
        "class old: pass",
    ],
)
def test_a_body_that_a_caller_could_not_write_is_not_used(source):
    found = definition(Earlier(source))
    assert (found.inlined(), found.other_names()) == ((), [])


@pytest.mark.parametrize(
    ("today", "new"),
    [
        (("a", "broad", "c", "more"), "broad"),
        (("a", "c", "broad"), "broad"),
        (("a", "c"), None),
        (("a", "c", "one", "other"), None),
    ],
)
def test_a_keyword_is_followed_only_if_one_new_parameter_stands_out(today, new):
    earlier = Earlier(parameters=("a", "wide", "c"))
    assert definition(earlier, "wide").new_parameter(today) == new
