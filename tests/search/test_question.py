"""The user's answer chooses among patches that all pass."""

import pytest

from repairer.record.events import ROOT, CommandReceived, QuestionAsked
from repairer.record.evidence import EvidenceKind
from repairer.report.formats import markdown, page, summary
from repairer.report.model import build_report
from repairer.verification.assessment.assessor import Assessment
from repairer_sandboxes.messages import Behaviour, Call, CallOutcome, Probe, Seed
from tests.search.searches import ListProposer, Model, scored

CALL = "negate(n=-2)"


def assess_by_running(search):
    """Make the assessment report what each patch gives for the test's input and for `CALL`."""

    def assess(patch, cancel, supplied):
        module = {}
        exec(patch.contents(search.verifier.snapshot)["calc.py"], module)
        own, nearby = (CallOutcome("returned", repr(module["negate"](n))) for n in (5, -2))
        call = Call("negate(n=5)", "test", "calc.py", "calc", "negate", ("5",), *[True] * 4, own)
        seed = Seed(own, {"n 0": Probe(CALL, "n", True, nearby)}, own)
        return Assessment(behaviour=Behaviour({"key": call}, {"key": seed}))

    search.verifier.assess = assess
    return search


def answering(search, command, name=None):
    def answer(event):
        search.run.send(CommandReceived(command, search.node(name).id if name else ROOT))

    search.run.can_ask = True
    return assess_by_running(search).on(QuestionAsked, answer)


@pytest.mark.parametrize(("right", "wrong", "value"), [("c3", "z3", 2), ("z3", "c3", -2)])
def test_the_answer_chooses_the_patch_and_is_offered_as_a_test(start, right, wrong, value):
    search = answering(start(None, ListProposer("c3", "z3")), "answer", right).finish()
    assert (search.accepted, search.pruned) == (right, {wrong: "the answer"})
    assert [item.kind for item in search.result.evidence] == [EvidenceKind.ANSWER]
    assertion = f"assert {CALL} == {value}"
    test = f"from calc import negate\n\n\ndef test_negate():\n    {assertion}\n"
    assert search.result.question.answer.test == test
    report = build_report(search.state, search.result)
    text = "\n".join(line.text for line in summary(search.state, search.result))
    assert all(assertion in each for each in (text, markdown(report), page(report, search.state)))


@pytest.mark.parametrize("user", ["absent", "skips", "walks away"])
def test_without_an_answer_the_report_shows_the_question(start, monkeypatch, user):
    search = assess_by_running(start(None, ListProposer("c3", "z3")))
    if user == "skips":
        answering(search, "skip")
    elif user == "walks away":
        monkeypatch.setattr("repairer.run.fix.ANSWER_SECONDS", 0.01)
        search.run.can_ask = True
    search.finish()
    assert (search.accepted, search.result.confidence, search.pruned) == ("c3", "low", {})
    assert (search.state.question is None) == (user == "absent")
    assert search.result.question.answer is None
    assert f"What should `{CALL}` do?" in markdown(build_report(search.state, search.result))


def test_patches_that_agree_raise_no_question(start):
    search = answering(start(None, ListProposer("c3", "x3")), "answer").finish()
    assert (search.accepted, search.state.question, search.result.question) == ("c3", None, None)


def test_if_none_is_right_no_patch_is_offered(start):
    search = answering(start(None, ListProposer("c3", "z3")), "answer").finish()
    assert search.result.patch_file is None
    assert "agrees with your answer" in search.result.message


def test_if_none_is_right_the_model_is_told(start):
    model = Model("c3 z3", "a0", review=[scored(0.9)])
    search = start(model, branching=2, max_candidates=6)
    answering(search, "answer").finish()
    first, second = (choice.outcome for choice in search.state.question.choices)
    assert {first, second} == {"gives `2`", "gives `-2`"}  # Either patch may arrive first.
    hint = f"A patch is wrong if `{CALL}` {first} or {second}."
    assert any(hint in request.text for request in model.asked["patch"])
