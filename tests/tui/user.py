"""A simulated user, who presses keys through Pilot and reads the screen."""

import asyncio
from contextlib import asynccontextmanager

from textual import events

from repairer_tui.app import RepairerApp
from repairer_tui.commands import Actions

SMALL, LARGE = (80, 24), (160, 48)


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def segments(self):
        return [list(strip) for strip in self.app.screen._compositor.render_strips()]

    @property
    def screen(self):
        return "\n".join("".join(segment.text for segment in row) for row in self.segments)

    @property
    def selected(self):
        return self.app.run_screen.search_tree.node.id

    async def press(self, *keys):
        # `Pilot.press` also waits for the whole process to fall idle, which takes ten times longer.
        for key in keys:
            name = {"/": "slash", "?": "question_mark", ".": "full_stop", " ": "space"}.get(
                key, key
            )
            self.app.post_message(events.Key(name, key if len(key) == 1 else None))
            for _ in range(3):
                await self.pilot.pause(0)

    async def until(self, condition):
        for _ in range(1000):
            if condition():
                return
            await asyncio.sleep(0.02)
        raise AssertionError(f"The UI never got there:\n{self.screen}")

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.screen for text in texts))

    async def misses(self, text):
        await self.until(lambda: text not in self.screen)

    async def clicks(self, text):
        await self.sees(text)
        y, row = next((y, row) for y, row in enumerate(self.screen.split("\n")) if text in row)
        await self.pilot.click(offset=(row.index(text), y))


@asynccontextmanager
async def watching(record, size=SMALL, apply=None, send=None, **options):
    app = RepairerApp(record, Actions(apply, send), **options)
    async with app.run_test(size=size, notifications=True) as pilot:
        user = User(pilot)
        await user.sees("quit")
        yield user
