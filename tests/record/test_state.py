"""Replaying events into a run's state."""

from typing import get_args

import pytest

from repairer.record import events
from repairer.record.events import PruneRule, Score, Stage, StageResult, ValidationResult
from repairer.record.state import RunState, Status
from tests.record.samples import BUDGET, baseline, proposed, started, stopped


def replay(*history):
    return RunState.of([started(), baseline(), *history])


def validated(node, **score):
    return events.NodeJudged(
        node, ValidationResult((StageResult(Stage.TARGETS, False),), Score(size=1, **score))
    )


def test_every_kind_of_event_can_be_read():
    assert set(get_args(events.AnyEvent)) == set(events.Event.__subclasses__())


def test_the_root_stays_best_until_a_patch_gains():
    assert replay(proposed(1), validated(1)).best.id == events.ROOT
    assert replay(proposed(1), validated(1, progress=1)).best.id == 1


def test_a_clean_gain_beats_a_larger_one_that_breaks_tests():
    state = replay(
        proposed(1), proposed(2), validated(1, fixed=1), validated(2, fixed=2, regressions=1)
    )
    assert state.best.id == 1


def test_a_second_result_replaces_the_first_and_counts_once():
    first = [proposed(1), proposed(2), validated(1, fixed=1), validated(2, fixed=2)]
    state = replay(*first, validated(2, fixed=2, regressions=1))
    assert (state.best.id, state.candidates) == (1, 2)


def test_refused_patches_and_duplicates_are_not_candidates():
    refusal = events.NodeJudged(1, ValidationResult((StageResult(Stage.GUARD, False),)))
    state = replay(proposed(1), refusal, proposed(2, duplicate_of=1))
    assert [state.nodes[n].status for n in (1, 2)] == [Status.REFUSED, Status.DUPLICATE]
    assert (state.candidates, state.waiting) == (0, {})


@pytest.mark.parametrize("rule, returns", [(PruneRule.NO_GAIN, True), ("by the user", False)])
def test_a_later_gain_undoes_only_pruning_for_no_gain(rule, returns):
    state = replay(proposed(1), validated(1), events.NodePruned(1, rule), validated(1, fixed=1))
    assert (1 in state.live) is returns


def test_resuming_puts_back_what_was_being_tested():
    state = replay(proposed(1), events.JudgingStarted(1), stopped(), events.RunResumed(BUDGET, {}))
    assert (state.result, list(state.waiting)) == (None, [1])
    assert state.nodes[1].status is Status.WAITING


def test_an_expansion_settles_when_its_children_are_validated():
    state = replay(
        events.ExpansionStarted(1, events.ROOT, "model", "the only node"),
        proposed(1, expansion=1),
        events.ExpansionEnded(1),
    )
    assert not state.expansions[1].settled
    state.apply(validated(1))
    assert state.expansions[1].unimproved


@pytest.mark.parametrize("costs, total", [([0.25, 0.5], 0.75), ([None, 0.5], None)])
def test_usage_adds_up_and_one_unknown_price_makes_the_cost_unknown(costs, total):
    state = replay()
    for call, cost in enumerate(costs):
        state.apply(events.ModelAsked(call, "draft", "m", 100, []))
        state.apply(events.ModelReplied(call, [], "end_turn", events.Usage(1, 2, 3, 4), cost))
    assert (state.tokens, state.cost_usd) == (20, total)
