from pathlib import Path

import pytest

from repairer.record import events
from repairer.stops import StopReason
from tests.tui.records import Run, repaired
from tests.tui.user import watching


async def test_follows_a_live_run_to_its_accepted_node(run):
    async with watching(run.path) as user:
        await user.sees("searching", "following")
        run.whole_fix()
        await user.sees("✓ #13")
        run.accept()
        await user.sees("Patch accepted", "amount >= FREE")


async def test_moving_keeps_the_cursor_still_until_f_is_pressed(run):
    async with watching(run.path) as user:
        await user.press("k")
        run.whole_fix()
        await user.sees("#13")
        assert user.selected == 0
        await user.press("f")
        assert user.selected == 13


async def test_own_search_may_not_have_written_anything_yet():
    async with watching(Path("run/events.jsonl"), send=print) as user:
        await user.sees("starting")
        run = Run("run").start()
        run.emit(events.PhaseStarted(events.Phase.BASELINE))
        run.emit(events.TestsProgressed(12, 400))
        await user.sees("running the baseline 12/400")
        run.emit(events.TestsProgressed(12, 400, "tests/test_a.py::test_loop"))
        await user.sees("waiting for test_a.py::test_loop")
        run.baseline()
        await user.sees("Tree", "2 failing, 31 passing")
        run.close()


async def test_run_that_stopped_before_its_baseline_says_why_and_takes_every_key():
    record = Run("run").start().stop(StopReason.SANDBOX_UNAVAILABLE, "Start Docker.")
    async with watching(record, apply=str) as user:
        await user.press(*"jkbfsad123456/", "enter", "escape", "tab", "right_square_bracket")
        await user.sees("No sandbox is available", "Start Docker.")


async def test_dead_run_shows_how_to_resume_and_follows_the_resumed_run(run):
    async with watching(run.path) as user:
        with run.path.open("ab") as file:
            file.write(b'{"event": "node_pro')
        run.close()
        await user.sees("died while searching", "incomplete", "repairer resume run-abc123", "▲ #10")
        resumed = Run(run.path.parent)
        resumed.emit(events.RunResumed(run.state.budget, {}))
        resumed.whole_fix().accept()
        await user.sees("Patch accepted")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data.replace(b'"format":1', b'"format":99'), "upgrade"),
        (lambda data: data.replace(b'"node":3,', b'"node":3,,'), "not a readable record"),
        (lambda data: data.replace(b'"node":3,"parent"', b'"node":99,"parent"'), "missing"),
        (lambda data: b"", "no complete line"),
    ],
)
async def test_unreadable_record_gives_a_message(corrupt, message):
    record = repaired()
    record.write_bytes(corrupt(record.read_bytes()))
    async with watching(record) as user:
        await user.press("j", "r", "b")
        await user.sees("cannot be read", message)
