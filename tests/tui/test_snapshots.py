"""Pictures of whole screens. Look at a changed one before `pytest --snapshot-update`."""

from pathlib import Path

import pytest

from repairer.record.runs import list_runs
from repairer_tui.app import RepairerApp
from repairer_tui.commands import Actions
from tests.tui.records import repaired
from tests.tui.user import LARGE, SMALL, User, watching


@pytest.mark.parametrize(
    ("size", "variables"),
    [(SMALL, {}), (LARGE, {}), (SMALL, {"COLORFGBG": "0;15"}), (SMALL, {"NO_COLOR": "1"})],
    ids=["small", "large", "light", "no_color"],
)
def test_repaired_run(snap_compare, monkeypatch, size, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    async def drawn(pilot):
        await User(pilot).sees("amount >= FREE", "█ 2/2")

    app = RepairerApp(repaired(), Actions(apply=str))
    assert snap_compare(app, terminal_size=size, run_before=drawn)


async def test_t_gives_the_same_screen_as_starting_in_the_light_theme(monkeypatch):
    record = repaired()

    def looks(user):
        cells = (s for row in user.segments for s in row if s.text.strip())
        return [(s.text, s.style.color, s.style.bgcolor) for s in cells]

    monkeypatch.setenv("COLORFGBG", "0;15")
    async with watching(record) as user:
        await user.sees("amount >= FREE")
        light = looks(user)
    monkeypatch.delenv("COLORFGBG")
    async with watching(record) as user:
        assert looks(user) != light
        await user.press("t")
        await user.until(lambda: looks(user) == light)


async def test_no_color_draws_no_colour_and_still_marks_the_cursor_and_changed_words(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    repaired("other")
    async with watching(repaired(), others=list_runs(Path())) as user:
        await user.sees("amount >= FREE")
        cells = [segment for row in user.segments for segment in row if segment.style]
        assert all(
            c is None or c.is_default for s in cells for c in (s.style.color, s.style.bgcolor)
        )
        assert {"★", "*", "="} <= {s.text for s in cells if s.style.reverse}
        await user.press("o")
        await user.sees("Runs")
        chosen = "".join(
            s.text for row in user.segments for s in row if s.style and s.style.underline
        )
        assert "run-abc123" in chosen
