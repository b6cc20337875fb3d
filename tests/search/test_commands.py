from repairer.record.events import Phase, PhaseStarted
from tests.search.searches import ListProposer, Model, write
from tests.support.messages_server import hang


def test_pruning_drops_a_branch_and_cancels_its_call(start):
    model = Model("a1", "b2", hang().but(during=lambda: search.send("prune", "a1")), "c3")
    search = start(model)
    search.finish()
    assert (search.expanded, search.accepted) == ("root a1 b2 root", "c3")
    assert search.pruned == {"a1": "the user", "b2": "the user"}
    assert model.asked["patch"][2].left.wait(20)
    assert search.state.expansions[2].ended.failure == "its node was pruned"


def test_pruning_the_root_ends_the_search(start):
    search = start(Model("a1", hang().but(during=lambda: search.send("prune", "root"))))
    search.finish()
    assert search.reason == "frontier_empty"
    assert "root was pruned" in search.result.message


def test_a_patch_that_is_pruned_during_final_verification_is_not_accepted(start):
    search = start(Model("z3", "a3"))
    at_final_verification(search, lambda: search.send("prune", "z3")).finish()
    assert (search.accepted, search.pruned) == ("a3", {"z3": "the user"})


def test_a_hint_is_read_next_and_once(start):
    hinting = write("b2").but(during=lambda: search.send("hint", "a0", "Mind the sign."))
    model = Model("a0", hinting, "c0", "d3")
    search = start(model)
    search.finish()
    assert search.expanded == "root a0 a0 b2"
    hinted = ["# A hint from the user\nMind the sign." in r.text for r in model.asked["patch"]]
    assert hinted == [False, False, True, False]


def test_a_hint_on_a_patch_in_final_verification_is_still_answered(start):
    search = start(Model("z3", "a3"))
    at_final_verification(search, lambda: search.send("hint", "z3", "Mind the sign.")).finish()
    assert (search.expanded, search.accepted) == ("root z3", "a3")


def test_a_hint_reaches_the_tree_only_through_the_scheduler(start):
    seen = []

    def send_hint():  # The scheduler is waiting for the final verification.
        search.send("hint", "z3", "Mind the sign.")
        seen.append(search.node("z3").hint)

    search = start(Model("z3", "a3"))
    at_final_verification(search, send_hint).finish()
    assert (seen, search.expanded) == ([""], "root z3")


def test_without_a_model_a_hint_gets_a_note(start):
    search = start(
        None, ListProposer("a0", before=lambda name: search.send("hint", "root", "Look."))
    )
    search.finish()
    assert search.reason == "frontier_empty"
    assert "Only a model can read a hint" in search.state.notes[0].text


def at_final_verification(search, action):
    actions = [action]

    def on_phase(event):
        if event.phase is Phase.CONFIRM and actions:
            actions.pop()()

    return search.on(PhaseStarted, on_phase)
