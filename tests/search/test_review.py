import threading

import pytest

from repairer.record.events import NodeJudged, NodeReviewed, ProposerRetired
from repairer.record.evidence import EvidenceKind
from repairer.verification.assessment.assessor import Assessment
from tests.search.searches import (
    SOURCE,
    ListProposer,
    Model,
    code,
    patch_in,
    scored,
    write,
)
from tests.support.messages_server import hang, outdated, spend_cap

SOUND = [scored(90, reason="It is sound.")]


def after_templates(start, templates, *later_patches, draft="k0", **steps):
    """Return a search in which a template's patch passes before the model's first draft arrives."""
    passed = threading.Event()

    def late_draft(request):
        passed.wait(20)
        return draft

    search = start(Model(late_draft, *later_patches, **steps), templates)
    return search.on(NodeJudged, lambda event: event.validation.passed and passed.set())


@pytest.mark.parametrize("draft", ["a3", "x3"], ids=["the same code", "other code"])
def test_a_templates_patch_waits_for_the_draft_which_needs_no_review(start, draft):
    search = after_templates(start, ListProposer("a3"), draft=draft).finish()
    assert (search.accepted, search.purposes) == (draft, ["draft"])


def test_a_templates_patch_does_not_wait_for_ever(start):
    search = after_templates(start, ListProposer("a3"), draft=hang(), review=["APPROVE"])
    search.on(NodeJudged, lambda event: threading.Timer(0.5, search.clock.advance, [121]).start())
    assert search.finish().accepted == "a3"


@pytest.mark.parametrize("approval", ["**APPROVE**: it is right.", write("a3")])
def test_an_approved_patch_is_accepted(start, approval):
    search = after_templates(start, ListProposer("a3"), review=[approval]).finish()
    assert (search.accepted, search.purposes, search.warnings) == ("a3", ["draft", "review"], "")
    assert sum(bool(node.selected_because) for node in search.state.nodes.values()) == 1


def test_a_veto_sends_the_model_to_work_with_its_reason(start):
    veto = "VETO: negate(-1) stays negative."
    search = after_templates(start, ListProposer("z3"), "a3", review=[veto]).finish()
    assert (search.accepted, search.purposes) == ("a3", ["draft", "review", "revise"])
    assert "From model: negate(-1) stays negative." in search.server.requests[-1].last
    assert search.result.confidence == "high"


def test_a_vetoed_patch_that_nothing_improves_on_has_low_confidence(start):
    veto = "VETO: negate(-1) stays negative."
    search = after_templates(start, ListProposer("z3"), "Hmm.", review=[veto]).finish()
    assert (search.accepted, search.result.confidence) == ("z3", "low")
    assert "vetoed this patch, and nothing better was found: negate(-1)" in search.warnings


@pytest.mark.parametrize("after_veto", [False, True])
def test_an_improvement_wins_and_keeps_what_the_tests_do_not_need(start, after_veto):
    better = write("better", code("a3").replace("    return n\n", "    return +n\n"))
    review = "VETO: same(True)" if after_veto else better
    search = after_templates(start, ListProposer("a3"), better, review=[review]).finish()
    assert search.accepted == "better"
    with open(search.result.patch_file) as patch:
        assert "+    return +n" in patch.read()


@pytest.mark.parametrize(
    ("text", "confidence"),
    [
        (SOURCE.format("2 * n", "n**2", "-n"), "high"),
        (code("z3").replace("    return n\n", "    return +n\n"), "low"),
    ],
    ids=["replaced", "kept"],
)
def test_an_edits_warning_counts_only_while_the_improvement_keeps_it(start, text, confidence):
    templates = ListProposer("z3", warnings=("It may only fit the tests.",))
    search = after_templates(start, templates, review=[write("better", text)]).finish()
    assert (search.accepted, search.result.confidence) == ("better", confidence)


def test_an_improvement_that_fails_the_tests_is_only_a_warning(start):
    search = after_templates(start, ListProposer("a3"), review=[write("b2")]).finish()
    assert (search.accepted, search.result.confidence) == ("a3", "low")
    assert "preferred a patch" in search.warnings
    assert search.purposes == ["draft", "review"]


def test_a_review_may_find_the_test_outdated(start):
    review = outdated("It undoes a change.")
    search = after_templates(start, ListProposer("a3"), review=[review]).finish()
    assert (search.reason, search.result.patch_file) == ("test_outdated", None)


@pytest.mark.parametrize("reply", [spend_cap(), "Hmm."])
def test_without_a_usable_review_the_search_for_alternatives_continues(start, reply):
    templates = ListProposer("a3", "b0", "c0", "d0")
    search = after_templates(start, templates, review=[reply]).finish()
    assert search.accepted == "a3"
    assert search.node("d0").validation
    _, review = search.state.calls.values()
    assert review.asked.at <= search.node("d0").proposed.at


def test_a_model_that_reached_a_plateau_still_reviews(start):
    stalled = threading.Event()
    templates = ListProposer("a3", before=lambda name: stalled.wait(20))
    search = start(Model("Hmm.", review=["APPROVE"]), templates)
    search.on(ProposerRetired, lambda event: stalled.set()).finish()
    assert (search.accepted, search.purposes) == ("a3", ["draft"] * 3 + ["review"])


def test_near_misses_are_hints_for_the_models_next_attempt(start):
    tested = threading.Event()
    model = Model(lambda request: tested.wait(20) and "Hmm.", "d3")
    search = start(model, ListProposer("a0", "b1", "c2"))
    search.on(NodeJudged, lambda event: event.validation.score.fixed == 2 and tested.set()).finish()
    assert (search.expanded, search.accepted) == ("root root", "d3")
    request = model.asked["patch"][1]
    assert all(f'attempt by templates">\n{name}\n' in request.text for name in ("b1", "c2"))
    assert "It fixed 1 and broke 0" in request.text
    assert "\na0\n" not in request.text


def test_a_veto_outlasts_a_resumption(start):
    stopping = hang().but(during=lambda: first.send("stop", "root"))
    first = after_templates(start, ListProposer("z3"), stopping, review=["VETO: no"])
    assert first.finish().reason == "interrupted"
    assert all(call.replied for call in first.state.calls.values())
    second = start(Model("a3"), ListProposer("z3"), resume=first).finish()
    assert (second.accepted, second.purposes) == ("a3", ["draft", "review", "revise", "revise"])


def test_a_critics_veto_makes_the_search_continue(start):
    veto = scored(5, veto=True, reason="It is wrong below zero.")
    model = Model("z3", "a3", root_cause=SOUND, overfitting=[veto, *SOUND])
    search = start(model, critics=True).finish()
    assert (search.accepted, search.expanded) == ("a3", "root root")
    assert "It is wrong below zero." in model.asked["patch"][1].text
    assert {review.critic for review in search.node("a3").reviews} == {"root cause", "overfitting"}


@pytest.mark.parametrize("favourite", ["a3", "z3"])
def test_critics_order_the_passing_patches_and_never_accept_another(start, favourite):
    def opinion(request):
        return scored(100 if patch_in(request) in (favourite, "b2") else 40)

    model = Model("a3 z3 b2", root_cause=[opinion], overfitting=[opinion])
    search = start(model, critics=True, branching=3).finish()
    assert search.accepted == favourite
    assert not search.node("b2").reviews


@pytest.mark.parametrize("reply", ["Veto!", '{"veto": true}', scored(101, veto=True)])
def test_a_malformed_reply_is_recorded_and_ignored(start, reply):
    reviews = []
    search = start(Model("a3", root_cause=SOUND, overfitting=[reply]), critics=True)
    search.on(NodeReviewed, reviews.append).finish()
    assert (search.accepted, search.result.confidence) == ("a3", "high")
    assert [(r.critic, r.veto) for r in reviews if r.malformed] == [("overfitting", False)]


def objecting_to(search, *suspicious, kinds=(EvidenceKind.NEW_ERROR,)):
    """Make the assessment object to each patch that holds one of these pieces of code."""
    assess = search.verifier.assess

    def with_objection(patch, cancel, supplied):
        if not any(text in hunk.text for _, hunk in patch.hunks for text in suspicious):
            return assess(patch, cancel, supplied)
        return Assessment(tuple(kind.evidence("negate(-1) raises.") for kind in kinds))

    search.verifier.assess = with_objection
    return search


def test_the_model_is_shown_the_evidence_against_its_patch_and_may_revise_it(start):
    model = Model("z3", objections=[write("a3")])
    search = objecting_to(start(model), "abs").finish()
    assert (search.accepted, search.result.confidence) == ("a3", "high")
    (request,) = model.asked["objections"]
    assert "negate(-1) raises." in request.last
    assert request.body["messages"][0] == model.asked["patch"][0].body["messages"][0]


def test_the_models_answer_is_shown_and_does_not_raise_the_confidence(start):
    model = Model("z3", objections=["**KEEP:** `size` is never negative."])
    search = objecting_to(start(model), "abs").finish()
    assert (search.accepted, search.result.confidence) == ("z3", "low")
    answer = "The model's answer: `size` is never negative."
    assert search.result.warnings == ("negate(-1) raises.", answer)


@pytest.mark.parametrize(
    ("kinds", "purposes"),
    [
        ([EvidenceKind.TEST_LITERAL, EvidenceKind.UNUSED_NAME], ["draft"]),
        ([EvidenceKind.TEST_LITERAL, EvidenceKind.ONLY_TEST_INPUT], ["draft", "objections"]),
    ],
)
def test_only_a_concrete_fault_is_worth_a_call(start, kinds, purposes):
    model = Model("z3", objections=["KEEP: It is right."])
    search = objecting_to(start(model), "abs", kinds=kinds).finish()
    assert (search.purposes, search.result.confidence) == (purposes, "low")


def test_the_model_is_asked_about_the_evidence_only_once(start):
    search = objecting_to(start(Model("z3", objections=[write("x3")])), "abs", "0 - n").finish()
    assert (search.accepted, search.purposes) == ("x3", ["draft", "objections"])
