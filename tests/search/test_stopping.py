import threading

import pytest

from repairer.record.events import ProposerRetired
from tests.search.searches import ListProposer, Model, write
from tests.support.messages_server import hang, outdated, refusal, spend_cap, submit

CHEAP, EXPENSIVE = "claude-haiku-5-5", "claude-opus-5-6"


def test_an_outdated_test_ends_the_run_and_leaves_no_patch(start):
    search = start(Model("a1", outdated("The sign was changed on purpose."))).finish()
    assert search.reason == "test_outdated"
    assert "The sign was changed on purpose" in search.result.message
    assert search.result.patch_file is search.result.partial_patch_file is None


def test_a_search_without_candidates_still_names_the_likeliest_lines(start):
    search = start(None, ListProposer()).finish()
    assert search.reason == "frontier_empty"
    assert search.state.suspects[0][0].path == "calc.py"


def test_three_unusable_replies_in_a_row_are_parser_failures(start):
    cut_off = write("a3").but(stop_reason="max_tokens")
    search = start(Model("Hmm.", "a1", "Hmm.", refusal(), cut_off)).finish()
    assert (search.reason, len(search.state.expansions)) == ("parser_failures", 5)
    assert search.result.candidates == 1


@pytest.mark.parametrize("old", ["    return n + 2", "    return nothing_of_the_kind"])
def test_the_same_patch_again_is_repeated_states_even_if_it_does_not_apply(start, old):
    search = start(Model(submit("calc.py", old, "    return n + 3"))).finish()
    assert (search.reason, len(search.state.expansions)) == ("repeated_states", 4)
    assert search.result.candidates <= 1


def test_a_plateau_is_no_improvement_although_an_earlier_score_is_reached_again(start):
    search = start(Model("a1", "b0", "c0", "d1", "e1", "f1", "g1", "h3")).finish()
    assert sum(node.improved for node in search.state.nodes.values()) > 1
    assert (search.reason, len(search.state.expansions)) == ("no_improvement", 7)
    assert "test_square" in search.result.critique


def test_every_model_gets_its_turn_before_a_plateau(start):
    search = start(Model("Hmm."), model=(CHEAP, EXPENSIVE)).finish()
    assert [request.model for request in search.server.requests] == [CHEAP] * 2 + [EXPENSIVE] * 3
    assert search.reason == "parser_failures"


def test_a_gain_at_the_last_depth_is_depth_limit(start):
    search = start(Model("a1", "b2"), strategy="refine", max_depth=2).finish()
    assert (search.reason, search.pruned) == ("depth_limit", {"b2": "depth limit"})


def test_the_cost_is_never_exceeded(start):
    expensive = [write(name).but(output_tokens=2500) for name in ("a0", "b1", "c2", "d3")]
    search = start(Model(*expensive), max_cost=0.13).finish()
    assert (search.reason, search.expanded) == ("cost_budget", "root a0 b1")
    assert len(search.server.requests) == 2
    assert 0.1 < search.result.cost_usd <= 0.13


def test_a_silent_model_is_cancelled_when_the_time_is_up(start):
    search = start(Model(hang().but(during=lambda: search.clock.advance(60))), max_seconds=60)
    search.finish()
    assert search.reason == "time_budget"
    assert all(request.left.wait(20) for request in search.server.requests)


@pytest.mark.parametrize(("last", "reason"), [("b3", "accepted"), ("b0", "model_unavailable")])
def test_templates_continue_when_the_model_is_unavailable(start, last, reason):
    lost = threading.Event()
    search = start(Model(spend_cap()), ListProposer("a0", last, before=lambda name: lost.wait(20)))
    search.on(ProposerRetired, lambda event: lost.set()).finish()
    assert (search.reason, search.result.candidates >= 2) == (reason, True)
    assert len(search.server.requests) == 1
    assert search.state.disabled["model"].message in (search.warnings, search.result.message)
