import subprocess
from pathlib import Path

import pytest

from repairer.record.events import ROOT, CommandReceived, QuestionAsked
from repairer.record.evidence import Choice, Question
from repairer.stops import StopReason, bad_input
from repairer_tui.commands import patch_file
from repairer_tui.event_source import EventSource
from tests.tui.records import PATH, SOURCE, repaired
from tests.tui.user import watching


async def test_applies_only_after_a_yes_and_shows_the_patch_that_it_applies():
    applied = []
    record = repaired()
    async with watching(record, apply=lambda path: applied.append(path) or "Done [b].") as user:
        await user.press("j", "a")
        await user.sees("Apply the verified patch?", "/home/shop")
        await user.press("enter")
        await user.misses("Apply the verified patch?")
        assert (applied, user.selected) == ([], 13)
        await user.press("a", "y")
        await user.sees("Done [b].")
    assert applied == [record]


async def test_refusal_to_apply_is_shown():
    def refuse(record):
        raise bad_input("cart.py has changed.")

    async with watching(repaired(), apply=refuse) as user:
        await user.press("a", "y")
        await user.sees("cart.py has changed.")


async def test_unverified_patch_is_never_applied(run):
    applied = []
    record = run.whole_fix().stop(StopReason.INTERRUPTED, "Stopped.")
    async with watching(record, apply=applied.append) as user:
        await user.press("a", "y")
        await user.sees("Only a verified patch")
    assert applied == []


async def test_saves_the_verified_bytes_and_asks_before_overwriting():
    record, saved = repaired(), Path("fix-abc123.patch")
    record.with_name("fix.patch").write_bytes(b"the very \xff bytes")
    async with watching(record) as user:
        await user.press("s", "enter")
        await user.sees("Saved the verified patch")
        assert saved.read_bytes() == b"the very \xff bytes"
        saved.write_text("mine")
        await user.press("s", "enter")
        await user.sees("Overwrite it?")
        await user.press("n")
        assert saved.read_text() == "mine"
        await user.press("s", "enter", "y")
        await user.until(lambda: saved.read_bytes() != b"mine")
        await user.press("s", *"no/x", "enter")
        await user.sees("Cannot save no/x")


def test_unverified_patch_is_marked_and_still_applies():
    event_source = EventSource(repaired())
    file = patch_file(event_source.record, event_source.state, event_source.state.nodes[10])
    assert file.name == "unverified-abc123-node10.patch"
    assert file.data.startswith(b"# UNVERIFIED")
    Path(PATH).parent.mkdir()
    Path(PATH).write_text(SOURCE)
    subprocess.run(["git", "apply"], input=file.data, check=True)
    assert "item.price * item.quantity" in Path(PATH).read_text()


def test_accepted_patch_without_its_file_is_not_called_verified():
    event_source = EventSource(repaired())
    event_source.record.with_name("fix.patch").unlink()
    file = patch_file(event_source.record, event_source.state, event_source.state.nodes[13])
    assert not file.verified
    assert b"rebuilt from the record" in file.data


async def test_hint_prune_and_stop_reach_the_engine(run):
    sent = []
    async with watching(run.path, send=sent.append) as user:
        await user.sees("h hint", "p prune", "x stop")
        await user.press("h", *"q up", "enter", "p", "y", "x", "y")
        await user.until(lambda: len(sent) == 3)
    assert sent == [
        CommandReceived("hint", 10, "q up"),
        CommandReceived("prune", 10),
        CommandReceived("stop"),
    ]


async def test_run_in_another_process_cannot_be_steered_and_quits_at_once(run):
    async with watching(run.path) as user:
        await user.press("x")
        assert "stop" not in user.screen.lower()
        await user.pilot.press("q")
        assert user.app.return_code == 0


async def test_quitting_own_search_asks_and_then_stops_it(run):
    sent = []
    async with watching(run.path, send=sent.append) as user:
        await user.press("q", "n")
        assert (sent, user.app.return_code) == ([], None)
        await user.press("ctrl+c")
        await user.sees("Stop the search and quit?")
        await user.pilot.press("y")
        await user.until(lambda: user.app.return_code == 0)
    assert sent == [CommandReceived("stop")]


QUESTION = Question("fee(amount=[99])", (Choice(10, "gives `[b]`"), Choice(3, "raises KeyError")))


@pytest.mark.parametrize(
    ("keys", "command"),
    [
        (["enter", "down", "down", "enter"], CommandReceived("answer", 3)),
        (["up", "enter"], CommandReceived("answer", ROOT)),
        (["escape"], CommandReceived("skip")),
    ],
    ids=["a choice, after a stray Enter", "none is right", "skipped"],
)
async def test_the_question_is_asked_once_and_its_answer_reaches_the_engine(run, keys, command):
    sent = []
    async with watching(run.path, send=sent.append) as user:
        run.emit(QuestionAsked(QUESTION))
        await user.sees("What should `fee(amount=[99])` do?", "It gives `[b]`.", "None of these")
        await user.press(*keys)
        await user.until(lambda: sent)
        user.app.run_screen.tick()
        await user.misses("What should")
    assert sent == [command]


async def test_the_question_closes_when_the_search_stops_waiting(run):
    async with watching(run.path, send=lambda command: None) as user:
        run.emit(QuestionAsked(QUESTION))
        await user.sees("What should")
        run.emit(CommandReceived("skip"))
        await user.misses("What should")
