"""The loop itself: its threads, its use of the clock, and any mix of proposers."""

import threading
from itertools import product
from string import ascii_letters

import pytest

from repairer.patch.patch import Patch
from repairer.propose.protocol import LLM_BASED, ProposerTraits
from repairer.record import events
from repairer.record.events import ROOT, PruneRule
from repairer.search.jobs import JobQueue
from repairer.search.tree import Tree
from repairer_sandboxes.cancel import Cancel
from tests.search.fakes import VALIDATION_SECONDS
from tests.search.searches import ListProposer, Model, code

FAILING = [f"{letter}0" for letter in ascii_letters[1:40]]
TREE_EVENTS = (
    events.ExpansionStarted,
    events.ExpansionEnded,
    events.NodeProposed,
    events.JudgingStarted,
    events.NodeJudged,
    events.NodeReviewed,
    events.NodePruned,
    events.Located,
    events.SourceShown,
)


def test_only_the_schedulers_thread_changes_the_tree(start, monkeypatch):
    search = start(Model("a1 b2", "c3 d0"), ListProposer("e0"), branching=2)
    threads_by_kind = {}
    apply = search.state.apply

    def spy(event):
        threads_by_kind.setdefault(type(event), set()).add(threading.current_thread())
        apply(event)

    monkeypatch.setattr(search.state, "apply", spy)
    assert search.finish().accepted == "c3"
    assert events.Located in threads_by_kind
    threads = set().union(*(threads_by_kind.get(kind, ()) for kind in TREE_EVENTS))
    assert threads == threads_by_kind[events.NodeAccepted]


def test_examining_one_node_does_not_wait_for_another(start, monkeypatch):
    search = start(None, ListProposer("a1")).finish()
    both_running = threading.Barrier(2, timeout=20)
    evidence = search.verifier.evidence

    def meet(*arguments):
        both_running.wait()
        return evidence(*arguments)

    monkeypatch.setattr(search.verifier, "evidence", meet)
    examine = Tree(search.run.recorder, search.verifier).examiner(JobQueue(), Cancel())
    other = threading.Thread(target=examine, args=[search.state.nodes[ROOT]])
    other.start()
    assert len(examine(search.node("a1")).evidence.failing) == 2
    other.join()


@pytest.mark.parametrize(("warnings", "seconds"), [((), 15), (("It may only fit.",), None)])
def test_slow_tests_limit_the_search_for_alternatives_but_less_after_a_warning(
    start, warnings, seconds
):
    search = start(None, ListProposer("a3", *FAILING, warnings=warnings)).finish()
    assert search.accepted == "a3"
    alternatives = sum(node.proposed.summary in FAILING for node in search.state.nodes.values())
    if seconds:
        assert alternatives == pytest.approx(seconds / VALIDATION_SECONDS, abs=2)
    else:
        assert alternatives == len(FAILING)


def test_a_plausible_patch_is_verified_although_the_time_is_up(start):
    search = start(None, ListProposer("a3", *FAILING), max_seconds=1).finish()
    assert search.accepted == "a3"
    assert search.clock.now > 1


def test_a_costly_proposer_is_asked_at_once_and_its_patch_is_tested_first(start):
    queued = threading.Event()
    costly = ListProposer("a3", name="costly", traits=LLM_BASED, before=lambda _: queued.wait(20))
    search = start(None, ListProposer(*FAILING), costly)
    order = []
    search.on(events.NodeProposed, lambda event: queued.set())
    search.on(events.NodeProposed | events.JudgingStarted, order.append)
    assert search.finish().accepted == "a3"
    assert search.state.expansions[0].started.proposer == "costly"
    later = order[order.index(search.node("a3").proposed) :]
    assert next(e.node for e in later if type(e) is events.JudgingStarted) == search.node("a3").id


def test_cheap_proposers_do_not_compete_with_a_quick_costly_answer(start, monkeypatch):
    monkeypatch.setattr("repairer.search.expansion._COSTLY_HEAD_START_SECONDS", 60)
    costly = ListProposer("a3", name="costly", traits=LLM_BASED)
    search = start(None, ListProposer(*FAILING), costly).finish()
    assert search.accepted == "a3"
    assert search.node("a3").id == ROOT + 1


def test_cheap_candidates_leave_room_in_the_budget_for_a_costly_answer(start):
    spent = threading.Event()
    costly = ListProposer("a3", name="costly", traits=LLM_BASED, before=lambda _: spent.wait(20))
    search = start(None, ListProposer(*FAILING), costly, max_candidates=3)
    search.on(events.NodeProposed, lambda event: event.node == 3 and spent.set())
    assert search.finish().accepted == "a3"


def test_several_costly_proposers_run_at_once(start):
    both_running = threading.Barrier(2, timeout=20)

    def meet(name):
        both_running.wait()

    first = ListProposer("a1", name="first", traits=LLM_BASED, before=meet)
    second = ListProposer("b3", name="second", traits=LLM_BASED, before=meet)
    search = start(None, first, second).finish()
    assert (search.accepted, search.node("b3").proposed.proposer) == ("b3", "second")


def test_a_plateau_disables_only_the_proposer_that_reached_it(start):
    plateau = threading.Event()
    stuck = ListProposer(*FAILING, name="stuck", traits=LLM_BASED)
    late = ListProposer("a3", name="late", traits=LLM_BASED, before=lambda name: plateau.wait(20))
    search = start(None, stuck, late).on(events.ProposerRetired, lambda event: plateau.set())
    assert (search.finish().accepted, list(search.state.disabled)) == ("a3", ["stuck"])


@pytest.mark.parametrize(("costly", "screened", "reads"), list(product([False, True], repeat=3)))
def test_every_combination_of_traits_finds_the_fix(start, costly, screened, reads):
    traits = ProposerTraits(costly=costly, screened=screened, reads_feedback=reads)
    search = start(None, ListProposer("a0", "b3", traits=traits)).finish()
    assert search.accepted == "b3"
    assert search.pruned == ({"a0": "no gain"} if screened else {})


def test_a_patch_whose_formatted_form_fails_final_verification_is_revised(start):
    search = start(Model("x3", "c3"))
    verifier = search.verifier
    broken = Patch.between(verifier.snapshot, {"calc.py": code("b2").encode()})
    first_only = iter([broken])
    verifier.prepare_for_delivery = lambda patch, cancel: next(first_only, patch)
    assert search.finish().accepted == "c3"
    assert search.expanded == "root x3"
    pruned = [node for node in search.state.nodes.values() if node.patch == broken]
    assert pruned[-1].pruned_by == PruneRule.FAILED_VARIANT
