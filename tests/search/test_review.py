import threading
from dataclasses import replace

import pytest

from repairer.record.events import NodeReviewed, ProposerRetired
from repairer.run.fix import fix
from repairer.run.run import Run
from repairer.settings.model import Settings
from tests.search.searches import (
    PAST_HEAD_START,
    SOURCE,
    ListProposer,
    Model,
    code,
    patch_in,
    scored,
    write,
)
from tests.support.messages_server import hang, outdated, spend_cap
from tests.support.repos import write_files

SOUND = [scored(90, reason="It is sound.")]


def test_a_templates_patch_costs_one_review(tmp_path, serve, lean_python, quickest_sandbox):
    files = {
        "shapes.py": "def area(width, height):\n    return width + height\n",
        "test_shapes.py": "from shapes import area\n\n\ndef test_area():\n"
        "    assert [area(2, 3), area(4, 5)] == [6, 20]\n",
    }
    server = serve(["APPROVE"])
    settings = Settings(
        python=str(lean_python), sandbox=(quickest_sandbox,), jobs=1, runs_dir=str(tmp_path / "r")
    )
    run = Run.create("fix", write_files(tmp_path / "project", files), settings)

    def with_counting_clock(config):
        """Count candidates as time, so that the head start outlasts any machine's load."""
        return replace(config, clock=lambda: run.state.candidates / 20)

    result = run.execute(lambda run: fix(run, with_counting_clock))
    assert (result.stop_reason, result.confidence) == ("accepted", "high")
    assert [call.asked.purpose for call in run.state.calls.values()] == ["review"]
    assert "+    return width * height" in server.requests[0].text


@pytest.mark.parametrize("approval", ["**APPROVE**: it is right.", write("a3")])
def test_an_approved_patch_is_accepted_without_a_draft(start, approval):
    search = start(Model(review=[approval]), ListProposer("a3")).finish()
    assert (search.accepted, search.purposes, search.warnings) == ("a3", ["review"], "")
    assert sum(bool(node.selected_because) for node in search.state.nodes.values()) == 1


def test_a_veto_sends_the_model_to_work_with_its_reason(start):
    model = Model("a3", review=["VETO: negate(-1) stays negative."])
    search = start(model, ListProposer("z3")).finish()
    assert (search.accepted, search.purposes) == ("a3", ["review", "draft"])
    assert "From model: negate(-1) stays negative." in model.asked["patch"][0].text
    assert search.result.confidence == "high"


def test_a_vetoed_patch_that_nothing_improves_on_has_low_confidence(start):
    model = Model("Hmm.", review=["VETO: negate(-1) stays negative."])
    search = start(model, ListProposer("z3")).finish()
    assert (search.accepted, search.result.confidence) == ("z3", "low")
    assert "vetoed this patch, and nothing better was found: negate(-1)" in search.warnings


@pytest.mark.parametrize("after_veto", [False, True])
def test_an_improvement_wins_and_keeps_what_the_tests_do_not_need(start, after_veto):
    better = write("better", code("a3").replace("    return n\n", "    return +n\n"))
    model = Model(better, review=["VETO: same(True)" if after_veto else better])
    search = start(model, ListProposer("a3")).finish()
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
    search = start(Model(review=[write("better", text)]), templates).finish()
    assert (search.accepted, search.result.confidence) == ("better", confidence)


def test_an_improvement_that_fails_the_tests_is_only_a_warning(start):
    search = start(Model(review=[write("b2")]), ListProposer("a3")).finish()
    assert (search.accepted, search.result.confidence) == ("a3", "low")
    assert "preferred a patch" in search.warnings
    assert search.purposes == ["review"]


def test_a_review_may_find_the_test_outdated(start):
    search = start(Model(review=[outdated("It undoes a change.")]), ListProposer("a3")).finish()
    assert (search.reason, search.result.patch_file) == ("test_outdated", None)


@pytest.mark.parametrize("reply", [spend_cap(), "Hmm."])
def test_without_a_usable_review_the_search_for_alternatives_continues(start, reply):
    search = start(Model(review=[reply]), ListProposer("a3", "b0", "c0", "d0")).finish()
    assert search.accepted == "a3"
    assert search.node("d0").validation
    (review,) = search.state.calls.values()
    assert review.asked.at <= search.node("d0").proposed.at


def test_a_model_that_reached_a_plateau_still_reviews(start):
    stalled = threading.Event()
    templates = ListProposer("a3", before=lambda name: stalled.wait(20))
    search = start(Model("Hmm.", review=["APPROVE"]), templates).after(PAST_HEAD_START)
    search.on(ProposerRetired, lambda event: stalled.set()).finish()
    assert (search.accepted, search.purposes) == ("a3", ["draft"] * 3 + ["review"])


def test_near_misses_are_hints_for_the_first_draft(start):
    model = Model("d3")
    search = start(model, ListProposer("a0", "b1", "c2")).finish()
    assert (search.expanded, search.accepted) == ("root", "d3")
    (request,) = model.asked["patch"]
    assert all(f'attempt by templates">\n{name}\n' in request.text for name in ("b1", "c2"))
    assert "It fixed 1 and broke 0" in request.text
    assert "\na0\n" not in request.text


def test_a_veto_outlasts_a_resumption(start):
    stopping = hang().but(during=lambda: first.send("stop", "root"))
    first = start(Model(stopping, review=["VETO: no"]), ListProposer("z3"))
    assert first.finish().reason == "interrupted"
    assert [bool(call.replied) for call in first.state.calls.values()] == [True, True]
    second = start(Model("a3"), ListProposer("z3"), resume=first).finish()
    assert (second.accepted, second.purposes) == ("a3", ["review", "draft", "draft"])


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
