import random
import threading

import pytest

from repairer.record.events import NodeJudged
from tests.search.searches import ListProposer, Model, code, name_of, patch_in, scored, write
from tests.support.messages_server import submit

TEST_RESULTS = "signal from: tests"


def test_best_first_revises_a_failure_once_and_keeps_a_fresh_draft_in_reach(start):
    model = Model("a0", "b0", "c2", "d0", "e0", "f0", "g0", "h0", "i3")
    search = start(model).finish()
    assert search.expanded == "root a0 root c2 c2 c2 c2 c2 c2"
    assert search.accepted == "i3"
    assert (
        search.state.expansions[3].started.reason == "best of 4: score 0.67, 0 without improvement"
    )
    assert search.node("i3").proposed.signal == "tests"


@pytest.mark.parametrize(
    ("first", "source"),
    [
        (submit("test_calc.py", "    assert negate(5) == -5", "    pass"), "guard"),
        (submit("calc.py", "    return n + 2", "    return n +"), "compiler"),
    ],
)
def test_a_revision_is_told_where_its_critique_came_from(start, first, source):
    model = Model(first, "a3")
    search = start(model).finish()
    assert (search.accepted, search.node("a3").proposed.signal) == ("a3", source)
    assert f"signal from: {source}" in model.asked["patch"][1].text


def test_breadth_first_finishes_a_depth_before_the_next(start):
    model = Model("a0 b1", "c2 d1", "e0 f0", "g3 h0")
    search = start(model, strategy="breadth-first", branching=2).finish()
    assert search.expanded == "root b1 a0 c2"
    assert (search.accepted, search.pruned) == ("g3", {})


def test_depth_first_goes_down_and_backs_up_at_the_depth_limit(start):
    model = Model("a0 b1", "c1 d2", "e0 f0", "g0 h0", "i3 j0")
    search = start(model, strategy="depth-first", branching=2, max_depth=3).finish()
    assert search.expanded == "root b1 d2 c1 a0"
    assert search.pruned == dict.fromkeys(("e0", "f0", "g0", "h0"), "depth limit")
    assert search.accepted == "i3"


def test_beam_keeps_the_best_of_each_depth_and_records_the_rest(start):
    model = Model("a0 b2 c1", "d0 e1 f0", "g2 h0 i0", "j3 k0")
    search = start(model, strategy="beam", beam_width=2).finish()
    assert search.expanded == "root b2 c1 g2"
    assert search.pruned == dict.fromkeys(("a0", "d0", "f0", "h0", "i0"), "outside the beam of 2")
    assert search.accepted == "j3"


def test_thompson_draws_from_rexs_distribution_and_repeats_with_its_seed(start, monkeypatch):
    def search():
        return start(Model("a1", "b0", "c2", "d0", "e3"), strategy="thompson", seed=1).finish()

    shapes, draw = set(), random.Random.betavariate

    def spy(rng, alpha, beta):
        shapes.add((round(alpha, 2), round(beta, 2)))
        return draw(rng, alpha, beta)

    monkeypatch.setattr(random.Random, "betavariate", spy)
    first, second = search(), search()
    assert first.expanded == second.expanded == "root a1 a1 c2 c2"
    # No score; a third, before and after an unimproved expansion; two thirds, likewise.
    assert shapes == {(1, 21), (7.67, 14.33), (7.67, 15.33), (14.33, 7.67), (14.33, 8.67)}
    reasons = [[e.started.reason for e in s.state.expansions.values()] for s in (first, second)]
    assert reasons[0] == reasons[1]


def test_refine_follows_one_chain_and_keeps_the_best_rather_than_the_last(start):
    model = Model("a1", "b2", "c0", "d2", "e1")
    search = start(model, strategy="refine", max_candidates=5).finish()
    assert search.expanded == "root a1 b2 b2 d2"
    assert search.pruned == {"c0": "worse than the patch that it revised"}
    assert TEST_RESULTS in model.asked["patch"][1].text
    assert search.reason == "candidate_budget"
    assert search.state.best.score.fixed == 2
    with open(search.result.partial_patch_file) as partial:
        assert "+    return n * n" in partial.read()


def test_self_refine_sees_only_its_critic_for_four_rounds_and_scores_the_last_draft(start):
    feedback = [scored(n, issues=[f"flaw {n}"], plan=f"plan {n}") for n in (10, 20, 30, 40, 50)]
    model = Model("a0", "b2", "c0", "d1", "e0", feedback=feedback)
    search = start(model, strategy="self-refine").finish()
    assert search.expanded == "root a0 b2 c0 d1"
    assert search.purposes == ["draft", "feedback", *["revise", "feedback"] * 4]
    assert [patch_in(request) for request in model.asked["feedback"]][-1] == "e0"
    assert all(words in model.asked["patch"][2].text for words in ("flaw 20", "plan 20"))
    assert not any(TEST_RESULTS in r.text or "It fixed" in r.text for r in search.server.requests)
    assert search.reason == "no_improvement"


@pytest.mark.parametrize(
    ("second", "expanded", "reason"),
    [
        (scored(100, stop=True), "root a0", "critic_stop"),
        (scored(59), "root a0", "no_improvement"),
        (scored(60), "root a0 b1", "accepted"),
        ("I have no opinion.", "root a0 b1", "accepted"),
    ],
)
def test_self_refine_ends_on_the_flag_or_a_small_gain(start, second, expanded, reason):
    model = Model("a0", "b1", "c3", feedback=[scored(50), second])
    search = start(model, strategy="self-refine", min_delta=10).finish()
    assert (search.expanded, search.reason) == (expanded, reason)


def test_vote_takes_the_largest_passing_group_of_independent_drafts(start):
    restyled = write("y3", code("y3").replace("n * -1", "(n*-1)  # Flips the sign."))
    drafts, lock = ["x3", "a2", "y3", "a2", restyled, "a2"], threading.Lock()

    def next_draft(request):
        with lock:
            return drafts.pop(0)

    model = Model(next_draft)
    search = start(model, strategy="vote", votes=6).finish()
    assert (search.expanded, search.accepted) == ("root", "y3")
    assert "wrote this code 2 times" in search.node("y3").selected_because
    assert len({request.text for request in model.asked["patch"]}) == 1
    assert search.purposes == ["draft"] * 6


@pytest.mark.parametrize(
    ("draft", "reason"),
    [
        ("a3", "accepted"),
        ("a1", "frontier_empty"),
        ("a0", "no_improvement"),
        ("No idea.", "parser_failures"),
    ],
)
def test_one_pass_makes_one_call(start, draft, reason):
    search = start(Model(draft), strategy="one-pass").finish()
    assert (search.expanded, search.purposes, search.reason) == ("root", ["draft"], reason)


@pytest.mark.parametrize("strategy", ["beam", "breadth-first", "depth-first", "thompson"])
def test_a_tree_strategy_needs_no_model(start, strategy):
    search = start(None, ListProposer("a0", "b1", "c3"), strategy=strategy).finish()
    assert (search.accepted, search.pruned) == ("c3", {"a0": "no gain"})


def test_a_patch_is_tested_while_its_sibling_is_still_being_written(start):
    validated, overlapped = threading.Event(), []

    class Slow(Model):
        def branch(self, name):
            wait = (lambda: overlapped.append(validated.wait(20))) if name == "b3" else None
            return write(name).but(during=wait)

    search = (
        start(Slow("a1 b3"), branching=2).on(NodeJudged, lambda event: validated.set()).finish()
    )
    assert (overlapped, search.accepted) == ([True], "b3")
    assert [name_of(child) for child in search.state.expansions[0].children] == ["a1", "b3"]


def test_a_resumed_sweep_continues_where_it_stopped(start):
    options = {"strategy": "breadth-first", "branching": 2}
    first = start(Model("a0 b1", "c2 d1"), max_candidates=4, **options).finish()
    assert (first.reason, first.expanded) == ("candidate_budget", "root b1")
    second = start(Model("e0 f0", "g3 h0"), resume=first, **options).finish()
    assert (second.accepted, second.expanded) == ("g3", "root b1 a0 c2")
