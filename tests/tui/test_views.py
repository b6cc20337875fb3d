import pytest
from textual.geometry import Size

from repairer.patch.patch import Patch
from repairer.record import events
from repairer.record.events import Score, ValidationResult
from repairer.stops import StopReason
from repairer_tui.event_source import EventSource
from repairer_tui.text import HEADLINE_BY_REASON, duration
from repairer_tui.views import ViewContext
from repairer_tui.views.code import DIFF, SUSPECTS
from repairer_tui.views.model import MODEL
from repairer_tui.views.node import VALIDATION, WHY
from tests.tui.records import PATH, SOURCE, repaired
from tests.tui.user import watching


def lines_of(view, record, node, *, against_parent=False, rows=40):
    event_source = EventSource(record)
    return list(
        view.lines(
            ViewContext(
                event_source, event_source.state.nodes[node], against_parent, Size(80, rows)
            )
        )
    )


def text_of(*arguments, **options):
    lines = lines_of(*arguments, **options)
    return "\n".join(" ".join((line.gutter + line.body).plain.split()) for line in lines)


def words_in(lines, style):
    return [x.body.plain[s.start : s.end] for x in lines for s in x.body.spans if s.style == style]


def with_files(run, changed, parent=0):
    node = len(run.state.nodes)
    patch = Patch.between(run.state.sources, changed)
    run.emit(events.NodeProposed(node, parent, "model", "edit", patch, str(node)))
    return node


def test_diff_marks_only_the_changed_words_and_colours_the_syntax():
    lines = lines_of(DIFF, repaired(), 13)
    assert words_in(lines, "removed.word") == ["+"]
    assert words_in(lines, "added.word") == ["*", "="]
    assert {"for", "if", "return"} <= set(words_in(lines, "accent"))


def test_diff_gives_up_context_before_it_hides_a_change():
    assert text_of(DIFF, repaired(), 13, rows=6).split("\n") == [
        "shop/cart.py +2 -2",
        "10 - total += item.price + item.quantity",
        "10 + total += item.price * item.quantity",
        "┄┄┄┄┄┄┄",
        "16 - if amount > FREE_SHIPPING:",
        "16 + if amount >= FREE_SHIPPING:",
    ]


def test_diff_shows_new_and_deleted_files_and_what_cannot_be_seen(run):
    node = with_files(run, {PATH: None, "new.txt": b"caf\xe9"})
    text = text_of(DIFF, run.path, node)
    assert "new.txt new file +1 -0\n1 + caf\\xe9 (no newline at the end)" in text
    assert "shop/cart.py deleted +0 -18" in text
    node = with_files(run, {PATH: SOURCE.replace("= 50\n", "= 50\r\n").encode()})
    assert "3 + FREE_SHIPPING = 50\\r" in text_of(DIFF, run.path, node)


def test_diff_against_the_parent_shows_an_edit_that_was_taken_back(run):
    node = with_files(run, {"new.py": b"x = 1\n"}, parent=10)
    text = text_of(DIFF, run.path, node, against_parent=True)
    assert "10 + total += item.price + item.quantity" in text


def test_validation_names_the_failed_stage_and_the_source_of_the_critique():
    text = text_of(VALIDATION, repaired(), 11)
    assert "Critique from the compiler\n▏invalid syntax" in text
    assert "✓ guard 0.4 ms\n✕ compiles 0.6 ms" in text


def test_validation_counts_the_tests_that_the_record_leaves_out(run):
    run.validate(1, ValidationResult((), Score(regressions=70), broken=tuple(map(str, range(50)))))
    run.emit(events.NodeReviewed(1, "critic", "Too broad.", 0.2, veto=True))
    text = text_of(VALIDATION, run.path, 1)
    assert "Broken 70 tests" in text
    assert "and 20 more" in text
    assert "Veto from critic, score 0.20\n▏Too broad." in text


def test_why_shows_expansions_hints_pruning_and_duplicates():
    record = repaired()
    expanded = "model: 3 candidates\nit has the best score\nHint: look at the boundary"
    assert expanded in text_of(WHY, record, 10)
    assert "Pruned no gain" in text_of(WHY, record, 1)
    assert "same code as #10" in text_of(WHY, record, 12)


def test_model_calls_that_gave_no_node_are_shown_with_the_node_they_concern(run):
    prompt = [{"role": "user", "content": [{"type": "text", "text": "Fix it."}]}]
    run.emit(events.ModelAsked(0, "draft", "m", 9, prompt, expansion=run.expand(10, "model")))
    run.emit(events.ModelReplied(0, [], None, events.Usage(), None, error="overloaded"))
    run.emit(events.ModelAsked(1, "review", "m", 9, prompt, node=10))
    text = text_of(MODEL, run.path, 10)
    assert "About #10\n\nPrompt review, to m\n▏Fix it.\n\nNo reply yet" in text
    assert "Expanding #10" in text
    assert "✕ overloaded" in text


def test_suspects_are_shaded_by_score_and_point_at_the_edit():
    lines = [line for line in lines_of(SUSPECTS, repaired(), 10) if line.fill]
    assert [(line.gutter.plain.split(), line.fill) for line in lines] == [
        (["▒", "0.40", "9"], "heat.2"),
        (["█", "1.00", "10", "▶"], "heat.4"),
        (["▓", "0.70", "16"], "heat.3"),
        (["░", "0.20", "18"], "heat.1"),
    ]


async def test_long_page_wraps_and_can_be_read_to_its_end(run):
    text = "\n".join(f"line {number}" for number in range(500)) + " word" * 40 + " last"
    run.emit(events.ModelAsked(0, "review", "m", 9, [{"role": "user", "content": text}], node=10))
    async with watching(run.path) as user:
        await user.press("4", "G")
        await user.sees("line 499", "last")


def test_every_stop_reason_has_a_headline():
    assert set(HEADLINE_BY_REASON) == set(StopReason)


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(0.25, "0.2s"), (59.9, "59s"), (61, "1m01s"), (600, "10m"), (3600, "1h"), (3720, "1h02m")],
)
def test_durations_are_short(seconds, words):
    assert duration(seconds) == words
