import random

from repairer.record import events
from repairer.record.state import Status
from repairer.stops import StopReason
from repairer_tui.event_source import EventSource
from repairer_tui.text import APPEARANCE_BY_STATUS
from repairer_tui.tree import Fold, row_text
from tests.tui.records import FIRST_EDIT, repaired, validation


def drawn(outline):
    return [" ".join(row_text(outline, i, 70).plain.split()) for i in range(len(outline.rows))]


def caught_up(event_source):
    while event_source.advance():
        pass
    return event_source.outline


def test_path_to_the_best_comes_first_and_unpromising_candidates_are_counted_by_location():
    assert drawn(EventSource(repaired()).outline) == [
        "◆ ● #0 the code as it is 0/2",
        "◆ ┝━▲ #10 price + item → price * item cart.py:10 templates 1/2",
        "│ ┝━★ #13 ship free at exactly the threshold best model 2/2",
        "│ ├─⊘ #11 > FREE → >>= FREE model",
        "│ └─≡ #12 price + item → price * item model",
        "├─▸ shop/cart.py:8 6 candidates ▼ 2 ✕ 4",
        "└─▸ shop/cart.py:16 3 candidates ▼ 1 ✕ 2",
    ]


def test_a_long_score_stays_apart_from_the_proposer(run):
    node = run.propose(0, FIRST_EDIT, line=16)
    run.validate(node, validation(1, broken=tuple(f"test_{n}" for n in range(100))))
    assert any(row.endswith("templates 1/2 -100") for row in drawn(EventSource(run.path).outline))


def test_folds_keep_their_order_when_the_run_stops_with_candidates_waiting(run):
    run.propose(0, FIRST_EDIT, line=16)
    rows = EventSource(run.stop(StopReason.INTERRUPTED, "Stopped.")).outline.rows
    assert [row.location[-2:] for row in rows if isinstance(row, Fold)] == [":8", "16"]


def test_every_state_has_its_own_glyph():
    assert set(APPEARANCE_BY_STATUS) == set(Status)
    assert len({appearance.glyph for appearance in APPEARANCE_BY_STATUS.values()}) == len(
        APPEARANCE_BY_STATUS
    )


def test_thousands_of_candidates_are_one_row_until_it_is_opened(run):
    event_source = EventSource(run.path)
    run.add_failing_candidates(0, 8, 2000)
    outline = caught_up(event_source)
    assert len(outline.rows) == 4
    outline.toggle(outline.rows[2])
    assert len(outline.rows) == 4 + 2006


def test_a_better_retest_lifts_a_candidate_out_of_its_fold(run):
    event_source = EventSource(run.path)
    run.validate(2, validation(1))
    outline = caught_up(event_source)
    assert event_source.state.nodes[2] in outline.rows
    assert [len(row.members) for row in outline.rows if isinstance(row, Fold)] == [5, 3]


def test_filter_by_id_is_exact_and_goes_on_matching_new_nodes(run):
    event_source = EventSource(run.path)
    event_source.filter("#1")
    assert caught_up(event_source).matches == {1}
    event_source.filter("MODEL refused")
    assert caught_up(event_source).matches == set()
    run.whole_fix()
    assert caught_up(event_source).matches == {11}


def test_tree_built_event_by_event_equals_the_tree_of_the_whole_record(run):
    event_source, rng = EventSource(run.path), random.Random(0)
    for _ in range(400):
        node = rng.choice(list(run.state.nodes)[1:])
        match rng.randrange(4):
            case 0:
                run.propose(rng.choice([0, node]), FIRST_EDIT, line=rng.randrange(4))
            case 1:
                run.emit(events.JudgingStarted(node))
            case 2:
                run.validate(node, validation(rng.randrange(3)))
            case 3:
                run.emit(events.NodePruned(node, "user"))
        event_source.advance()

    def unordered(outline):
        return sorted(row.strip("│├└─┝┕━◆ ") for row in drawn(outline))

    assert unordered(event_source.outline) == unordered(EventSource(run.path).outline)
