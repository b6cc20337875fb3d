"""Among patches that all pass, evidence beyond the tests picks one and sets the confidence."""

from types import SimpleNamespace

import pytest

from repairer.propose.protocol import Proposal
from repairer.record.events import ROOT
from repairer.record.evidence import Effect, with_effect
from repairer.search.ranking import select
from repairer.search.tree import Tree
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
def harness(tmp_path_factory, lean_python, quickest_sandbox):
    directory = tmp_path_factory.mktemp("ranking")
    files = {"fees.py": SOURCE, "test_fees.py": TESTS}
    with open_harness(directory, files, lean_python, quickest_sandbox) as opened:
        yield opened


def choose(harness, *alternatives, estimate=lambda node: None):
    """Rank patches, each given as its prior and its replacements. They are numbered from 1."""
    tree = Tree(harness.run.recorder, harness.verifier)
    nodes = []
    for prior, *edits in alternatives:
        text = SOURCE
        for old, new in edits:
            text = text.replace(old, new)
        proposal = Proposal(harness.patch({"fees.py": text}), "edit", "rule", prior=prior)
        node = tree.add(tree.state.nodes[ROOT], "templates", proposal, str(len(tree.state.nodes)))
        tree.record_validation(node, harness.validate({"fees.py": text}, TestMode.RETEST_LONG))
        assert node.passing
        nodes.append(node)
    selection = select(nodes, tree, harness.verifier, Cancel(), estimate)
    evidence = (*selection.node.evidence, *selection.evidence)
    return SimpleNamespace(
        winner=nodes.index(selection.node) + 1,
        warnings=" ".join(item.text for item in with_effect(evidence, Effect.AGAINST)),
        notes=" ".join(item.text for item in with_effect(evidence, Effect.NOTE)),
        question=selection.question,
    )


def test_a_lone_likely_patch_has_no_warning(harness):
    selection = choose(harness, (0.7, RIGHT))
    assert (selection.warnings, selection.notes) == ("", "")


def test_a_low_probability_is_a_warning(harness):
    assert "about 40%" in choose(harness, (0.9, RIGHT), estimate=lambda node: 0.4).warnings
    assert choose(harness, (0.1, RIGHT), estimate=lambda node: 0.9).warnings == ""


def test_changing_an_unchecked_result_loses_to_a_lower_prior(harness):
    careless = (0.8, ("> 100", "> 50"))
    assert choose(harness, careless, (0.7, RIGHT)).winner == 2
    assert "`fee(amount=60)` gave `5` and now gives `0`" in choose(harness, careless).warnings


def test_changing_the_callers_list_is_a_changed_result(harness):
    warning = choose(harness, (0.7, RIGHT, ("amounts[-1]", "amounts.pop()"))).warnings
    assert "`last(amounts=[1, 2])` gave `2` and now gives `2`, changing `amounts`" in warning


def test_making_code_dead_loses_to_a_lower_prior(harness):
    deadening = (0.9, RIGHT, ("< 0", "< -9999"))
    assert choose(harness, deadening, (0.7, RIGHT)).winner == 2
    assert "fees.py:6" in choose(harness, deadening).warnings


def test_leaving_a_variable_unused_loses_to_a_lower_prior(harness):
    leaves_unused = (0.9, RIGHT, ("return flat", "return 5"))
    assert choose(harness, leaves_unused, (0.7, RIGHT)).winner == 2
    assert "uses `flat` any more" in choose(harness, leaves_unused).warnings


@pytest.mark.parametrize(("earlier", "winner"), [(">= 100", 1), ("in range(100, 10**9)", 2)])
def test_only_a_tiny_revert_beats_an_unlikely_edit(harness, monkeypatch, earlier, winner):
    undo, unlikely = ("> 100", earlier), ("> 100", "+ 1 > 100")
    before = {"fees.py": SOURCE.replace(*undo).encode()}
    change = RecentChange("a commit", before=before, after={"fees.py": SOURCE.encode()})
    monkeypatch.setattr(harness.verifier, "changes", [change])

    def estimate(node):  # A revert has no probability.
        return None if node.proposed.prior == 0.5 else node.proposed.prior

    selection = choose(harness, (0.5, undo), (0.44, unlikely), estimate=estimate)
    assert (selection.winner, bool(selection.warnings)) == (winner, True)
    assert choose(harness, (0.5, undo), (0.7, unlikely)).winner == 2


def test_a_learned_probability_counts_in_place_of_the_prior(harness):
    patches = (0.9, RIGHT), (0.1, ("> 100", "> 97"))
    assert choose(harness, *patches, estimate=lambda node: 1 - node.proposed.prior).winner == 2


def test_of_edits_that_behave_alike_the_usual_one_wins_with_the_best_probability(harness):
    patches = (0.9, RIGHT), (0.1, ("> 100", "+ 1 > 100"))
    selection = choose(harness, *patches, estimate=lambda node: 1 - node.proposed.prior)
    assert (selection.winner, selection.warnings) == (1, "")


def test_a_close_alternative_at_another_place_is_a_warning_though_no_input_differs(harness):
    elsewhere = (0.69, ("def fee(amount):", "def fee(amount: int):\n    amount += amount // 100"))
    assert "about as likely" in choose(harness, (0.7, RIGHT), elsewhere).warnings


def test_a_rival_is_described_by_all_of_its_edits(harness):
    tree = Tree(harness.run.recorder, harness.verifier)

    def add(parent, summary, condition):
        files = {"fees.py": SOURCE.replace("amount > 100", condition)}
        proposal = Proposal(harness.patch(files), summary, "rule", "fees.py:8", prior=0.9)
        node = tree.add(parent, "templates", proposal, str(len(tree.state.nodes)))
        tree.record_validation(node, harness.validate(files, TestMode.RETEST_LONG))
        return node

    root = tree.state.nodes[ROOT]
    best = add(root, "`>` → `>=`", "amount >= 100")
    rival = add(add(root, "`>` → `<=`", "amount <= 100"), "`<=` → `==`", "amount == 100")
    selection = select([best, rival], tree, harness.verifier, Cancel(), lambda node: None)
    [text] = (item.text for item in selection.evidence if item.kind == "alternative")
    assert f"(#{rival.id}, `>` → `<=` at fees.py:8; then `<=` → `==` at fees.py:8)" in text


def test_a_new_crash_on_a_nearby_input_is_a_warning(harness):
    fragile = (0.7, RIGHT, ("    if amount < 0", "    1 / (amount - 11)\n    if amount < 0"))
    assert (
        "`fee(amount=11)` gave `5` and now raises ZeroDivisionError"
        in choose(harness, fragile).warnings
    )


def test_an_input_that_blocks_does_not_lose_the_others(harness):
    sleepy = ("    flat = 5", "    __import__('time').sleep(3600 * (amount == 11))\n    flat = 5")
    selection = choose(harness, (0.9, RIGHT, sleepy), (0.1, ("> 100", ">= 99")))
    assert "fee(amount=99)" in selection.notes


@pytest.mark.parametrize(("prior", "field"), [(0.69, "warnings"), (0.2, "notes")])
def test_the_input_that_tells_alternatives_apart_is_shown(harness, prior, field):
    selection = choose(harness, (0.7, RIGHT), (prior, ("> 100", "+ 1 >= 100")))
    assert selection.winner == 1
    warning = getattr(selection, field)
    assert "fee(amount=99)" in warning
    assert "With this patch it gives `5`; with another" in warning
    assert [choice.outcome for choice in selection.question.choices] == ["gives `5`", "gives `0`"]
