"""A passing edit that is unlikely to be right is a clue, and the search does not look for more."""

import threading
from dataclasses import replace

import pytest

from repairer.propose.protocol import Batch, Proposal
from repairer.record.events import NodeJudged
from repairer.report.formats import markdown, page, summary
from repairer.report.model import build_report
from tests.search.searches import ListProposer, Model, scored
from tests.search.test_question import answering


class Edits(ListProposer):
    """Proposes its patches as edits at a place."""

    def propose(self, request):
        batch = super().propose(request)
        placed = tuple(replace(each, location="calc.py:10") for each in batch.proposals)
        return replace(batch, proposals=placed)


class EditsInOneBatch(Edits):
    def propose(self, request):
        proposals = []
        while more := super().propose(request).proposals:
            proposals += more
        return Batch(tuple(proposals), exhausted=True)


@pytest.fixture
def probabilities(monkeypatch):
    """The probability of each edit, by its name. One that is not listed is likely."""
    by_name = {}

    def probability(node, state):
        return by_name.get(node.proposed.summary, 0.9) if node.is_rule_based else None

    monkeypatch.setattr("repairer.run.fix.probability", probability)
    return by_name


def test_an_unlikely_edit_is_reported_as_a_clue_and_not_as_a_patch(start, probabilities):
    probabilities["z3"] = 0.12
    search = start(None, Edits("z3"), min_probability=0.3).finish()
    result = search.result
    assert (search.reason, result.stop_reason.exit_status) == ("implausible_only", 1)
    assert (result.patch_file, result.partial_patch_file, result.probability) == (None, None, None)
    assert "A change at calc.py:10 makes the tests pass" in result.message
    report = build_report(search.state, result)
    assert report.clues == ("z3 at calc.py:10 (12% likely to be right)",)
    text = "\n".join(line.text for line in summary(search.state, result))
    for each in (text, markdown(report), page(report, search.state)):
        assert "likely to be right" in each


def test_a_minimum_of_zero_offers_every_patch_with_its_probability(start, probabilities):
    probabilities["z3"] = 0.12
    search = start(None, Edits("z3"), min_probability=0).finish()
    assert (search.accepted, search.result.probability) == ("z3", 0.12)
    assert search.result.confidence == "low"


def test_a_likely_edit_is_offered_beside_an_unlikely_one(start, probabilities):
    probabilities["z3"] = 0.12
    search = start(None, Edits("c3", "z3"), min_probability=0.3).finish()
    assert (search.accepted, search.result.probability) == ("c3", 0.9)
    assert build_report(search.state, search.result).clues == ()


def test_the_search_stops_when_the_edits_that_are_left_are_unlikely(start, probabilities):
    probabilities["b0"] = 0.1
    search = start(None, Edits("a0", "b0", "c3"), min_probability=0.3).finish()
    assert (search.reason, search.result.candidates) == ("frontier_empty", 2)


@pytest.mark.parametrize(("last", "is_tested"), [(0.5, False), (0.85, True)])
def test_alternatives_are_tested_only_while_one_could_rival_the_patch(
    start, probabilities, last, is_tested
):
    unlikely = [f"{letter}0" for letter in "defghijk"]
    probabilities.update(dict.fromkeys(unlikely, 0.5), z3=last)
    search = start(None, EditsInOneBatch("c3", *unlikely, "z3")).finish()
    assert search.accepted == "c3"
    assert search.node("z3").passing == is_tested


def test_the_model_gets_the_clue_as_a_hint(start, probabilities):
    probabilities["z3"] = 0.12
    judged = threading.Event()
    model = Model(lambda request: judged.wait(20) and "a0", "b0", "c3", review=[scored(0.9)])
    search = start(model, Edits("z3"), min_probability=0.3)
    search.on(NodeJudged, lambda event: judged.set()).finish()
    assert (search.accepted, search.result.probability) == ("c3", None)
    last = model.asked["patch"][-1].text
    assert "-abs(n)" in last.partition("Blind edits that pass the tests")[2]


def test_the_users_answer_outweighs_a_low_probability(start, probabilities):
    probabilities.update(c3=0.25, z3=0.35)
    search = start(None, Edits("z3", "c3"), min_probability=0.3)
    assert answering(search, "answer", "c3").finish().accepted == "c3"


class WrongEditThenRightOne(ListProposer):
    """Fixes one target at the root, and then all of them with one edit elsewhere."""

    def propose(self, request):
        files = request.examine(request.node).evidence.files
        source = files["calc.py"]
        if request.node.parent:
            name = "right"
            source += b"double, square, negate = (lambda n: 10), (lambda n: 25), int.__neg__\n"
        else:
            name, source = "wrong", source.replace(b"n + 2", b"n + 5")
        proposal = Proposal(files.edited({"calc.py": source}), name, "rule", "calc.py:1", 0.9)
        return Batch((proposal,), exhausted=True)


def test_an_edit_is_not_withheld_for_an_earlier_one_that_it_does_not_need(start, monkeypatch):
    def probability(node, state):
        return 0.9 if node.depth == 1 else 0.1

    monkeypatch.setattr("repairer.run.fix.probability", probability)
    search = start(None, WrongEditThenRightOne(), min_probability=0.3).finish()
    assert (search.accepted, search.result.probability) == ("right", 0.9)
    assert search.state.nodes[search.state.accepted.node].patch.size == 1
