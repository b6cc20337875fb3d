"""Describing values that contain themselves, or share their parts."""

import collections
import dataclasses
from types import SimpleNamespace

import pytest

from repairer_sandboxes.guest.failures import safe_repr
from repairer_sandboxes.guest.mismatches import describe_pair
from repairer_sandboxes.guest.values import describe, nearby_values

UNKNOWN = "__unknown__"


@dataclasses.dataclass
class Town:
    roads: list


@dataclasses.dataclass
class Child:
    name: str
    parent: object = dataclasses.field(repr=False)


def connected(make, size=30):
    """Return one of `size` objects, each of which lists all of them."""
    lists = [[] for _ in range(size)]
    objects = list(map(make, lists))
    for each in lists:
        each += objects
    return objects[0]


def containing_itself(first):
    value = [first]
    value += [value] * 3
    return value


def doubled(times):
    value = [0]
    for _ in range(times):
        value = [value, value]
    return value


@pytest.mark.parametrize("show", [safe_repr, describe])
def test_a_small_cycle_is_shown_as_python_shows_it(show):
    assert show(containing_itself(1)) == "[1, [...], [...], [...]]"
    assert show(connected(Town, size=1)) == "Town(roads=[...])"


@pytest.mark.parametrize(
    ("make", "start"),
    [
        (lambda roads: roads, "[[...], [[...], [...], [[...]"),
        (lambda roads: {"roads": roads}, "{'roads': [{...}, {'roads': [{...}, {...}"),
        (Town, "<Town>"),
        (lambda roads: SimpleNamespace(roads=roads), "<SimpleNamespace>"),
        (lambda roads: collections.OrderedDict(roads=roads), "<OrderedDict>"),
    ],
)
def test_a_dense_graph_is_cut_short_and_is_no_expected_value(make, start):
    graph = connected(make)
    assert safe_repr(graph, full=True).startswith(start)
    assert describe_pair(graph, 1, set()) == (UNKNOWN, "1")


def test_shared_parts_are_written_out_unless_there_are_too_many():
    assert describe_pair(doubled(1), 1, set())[0] == "[[0, ], [0, ], ]"
    assert describe_pair(doubled(28), 1, set())[0] == UNKNOWN


def test_a_cycle_that_the_repr_leaves_out_does_not_count():
    child = Child("Al", connected(Town))
    assert safe_repr(child) == describe_pair(child, 1, set())[0] == "Child(name='Al')"


def test_two_cycles_are_compared_part_by_part_once():
    texts = describe_pair(containing_itself(1), containing_itself(2), set())
    assert texts == tuple(f"[{n}, {UNKNOWN}, {UNKNOWN}, {UNKNOWN}, ]" for n in (1, 2))


def test_cycles_that_cannot_be_compared_end_the_nearby_values():
    one, other = containing_itself(1), containing_itself(1)
    assert nearby_values([one, other])[0] == [one]
