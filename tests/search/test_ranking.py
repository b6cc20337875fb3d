"""Among patches that all pass, evidence beyond the tests picks one and sets the confidence."""

import pytest

from repairer.patch.patch import Patch
from repairer.record.events import NodeProposed, ValidationResult
from repairer.record.state import Node
from repairer.search.ranking import select
from repairer.verification.execution import TestMode
from repairer.workspace.history import RecentChange
from repairer_sandboxes.cancel import Cancel
from tests.verification.helpers import open_harness

SOURCE = """\
LOG = []


def fee(amount):
    if amount < 0:
        LOG.append(amount)
        amount = 0
    if amount > 100:
        return 0
    flat = 5
    return flat


def last(amounts):
    return amounts[-1]
"""
TESTS = """\
from fees import fee, last

def test_free_from_a_hundred(): assert fee(100) == 0
def test_small(): assert fee(10) == 5
def test_refund(): assert fee(-1) == 5
def test_runs(): fee(60), fee(500)
def test_last(): assert last([1, 2]) == 2
"""
RIGHT = ("> 100", ">= 100")


@pytest.fixture(scope="module")
def verifier(tmp_path_factory, lean_python, quickest_sandbox):
    directory = tmp_path_factory.mktemp("ranking")
    files = {"fees.py": SOURCE, "test_fees.py": TESTS}
    with open_harness(directory, files, lean_python, quickest_sandbox) as harness:
        yield harness.verifier


def choose(verifier, *alternatives):
    nodes, root = [], Node(NodeProposed(0, 0, "", "", Patch(), ""), None, 0)
    for number, (prior, *edits) in enumerate(alternatives, 1):
        text = SOURCE
        for old, new in edits:
            text = text.replace(old, new)
        patch = Patch.between(verifier.snapshot, {"fees.py": text.encode()})
        node = Node(
            NodeProposed(number, 0, "templates", "edit", patch, "", rule="r", prior=prior), root, 1
        )
        node.validation = verifier.validate(
            patch, ValidationResult(()), TestMode.RETEST_LONG, Cancel()
        )
        assert node.passing
        nodes.append(node)
    return select(nodes, verifier, Cancel())


def test_a_lone_likely_patch_has_no_warning(verifier):
    selection = choose(verifier, (0.7, RIGHT))
    assert (selection.warnings, selection.notes) == ((), ())


def test_an_unlikely_kind_of_edit_gets_a_warning(verifier):
    assert "often fit the tests" in choose(verifier, (0.1, RIGHT)).warnings[0]


def test_changing_an_unchecked_result_loses_to_a_lower_prior(verifier):
    careless = (0.8, ("> 100", "> 50"))
    assert choose(verifier, careless, (0.7, RIGHT)).node.id == 2
    assert "fee(amount=60) gave 5 and now gives 0" in choose(verifier, careless).warnings[0]


def test_changing_the_callers_list_is_a_changed_result(verifier):
    [warning] = choose(verifier, (0.7, RIGHT, ("amounts[-1]", "amounts.pop()"))).warnings
    assert "last(amounts=[1, 2]) gave 2 and now gives 2, changing `amounts`" in warning


def test_making_code_dead_loses_to_a_lower_prior(verifier):
    deadening = (0.9, RIGHT, ("< 0", "< -9"))
    assert choose(verifier, deadening, (0.7, RIGHT)).node.id == 2
    assert "fees.py:6" in choose(verifier, deadening).warnings[0]


def test_leaving_a_variable_unused_loses_to_a_lower_prior(verifier):
    leaves_unused = (0.9, RIGHT, ("return flat", "return 5"))
    assert choose(verifier, leaves_unused, (0.7, RIGHT)).node.id == 2
    assert "nothing uses `flat`" in choose(verifier, leaves_unused).warnings[0]


@pytest.mark.parametrize(("earlier", "winner"), [(">= 100", 1), ("in range(100, 10**9)", 2)])
def test_only_a_tiny_revert_beats_an_unlikely_edit(verifier, monkeypatch, earlier, winner):
    undo, unlikely = ("> 100", earlier), ("> 100", "+ 1 > 100")
    before = {"fees.py": SOURCE.replace(*undo).encode()}
    change = RecentChange("a commit", before=before, after={"fees.py": SOURCE.encode()})
    monkeypatch.setattr(verifier, "changes", [change])
    selection = choose(verifier, (0.5, undo), (0.44, unlikely))
    assert (selection.node.id, bool(selection.warnings)) == (winner, True)
    assert choose(verifier, (0.5, undo), (0.7, unlikely)).node.id == 2


def test_a_middling_prior_is_enough_unless_an_alternative_differs(verifier):
    assert choose(verifier, (0.55, RIGHT)).warnings == ()
    assert choose(verifier, (0.55, RIGHT), (0.1, ("> 100", "> 99"))).warnings == ()
    assert choose(verifier, (0.55, RIGHT), (0.1, ("> 100", "> 98"))).warnings


def test_a_close_alternative_at_another_place_is_a_warning_though_no_input_differs(verifier):
    elsewhere = (0.69, ("def fee(amount):", "def fee(amount, n=100):\n    amount += amount == n"))
    assert "another place" in choose(verifier, (0.7, RIGHT), elsewhere).warnings[0]


def test_a_new_crash_on_a_nearby_input_is_a_warning(verifier):
    fragile = (0.7, RIGHT, ("    if amount < 0", "    1 / (amount - 11)\n    if amount < 0"))
    assert "fee(amount=11) raises ZeroDivisionError" in choose(verifier, fragile).warnings[0]


def test_an_input_that_blocks_does_not_lose_the_others(verifier):
    sleepy = ("    flat = 5", "    __import__('time').sleep(3600 * (amount == 11))\n    flat = 5")
    selection = choose(verifier, (0.9, RIGHT, sleepy), (0.1, ("> 100", ">= 99")))
    assert "fee(amount=99)" in selection.notes[0]


@pytest.mark.parametrize(("prior", "field"), [(0.69, "warnings"), (0.2, "notes")])
def test_the_input_that_tells_alternatives_apart_is_shown(verifier, prior, field):
    selection = choose(verifier, (0.7, RIGHT), (prior, ("> 100", ">= 99")))
    assert selection.node.id == 1
    (warning,) = getattr(selection, field)
    assert "fee(amount=99)" in warning
    assert "with this patch it gives 5, with that one it gives 0" in warning
