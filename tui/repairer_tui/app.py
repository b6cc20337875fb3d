"""The Textual application and `watch`, which runs it: themes, the run picker and shutdown."""

import gc
import io
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from textual.app import App
from textual.binding import Binding, BindingType
from textual.drivers.linux_driver import LinuxDriver
from textual.screen import ModalScreen

from repairer.record.runs import RunSummary, summarise
from repairer_tui import commands
from repairer_tui.commands import Actions
from repairer_tui.dialogs import Picker
from repairer_tui.event_source import EventSource
from repairer_tui.run_screen import RunScreen
from repairer_tui.text import DARK, LIGHT, initial_theme, named_styles

# Ending cleanly when the terminal is closed, or the process is told to go.


def watch(
    record: Path, actions: Actions, *, others: Sequence[RunSummary] = (), replay: bool = False
) -> None:
    """Show the run until the user quits. `others` are the runs that the picker offers."""
    # Painting makes many short-lived objects, and collecting them often delays key presses.
    gc.set_threshold(20_000, 2, 50)
    app = RepairerApp(record, actions, others=others, replay=replay)
    with _closing_on_signals(app.exit):
        app.run()


class _OutputIgnoringErrors(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


class _HangUpSafeDriver(LinuxDriver):
    """A driver that survives the terminal being closed.

    Textual's own writer thread dies with the terminal, and the app then blocks on its queue.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        assert self._file
        output = io.BufferedWriter(_OutputIgnoringErrors(self._file.fileno(), "w", closefd=False))
        self._file = io.TextIOWrapper(output, self._file.encoding, errors="replace")


@contextmanager
def _closing_on_signals(close: Callable[[], None]) -> Iterator[None]:
    """Call `close` on SIGTERM or SIGHUP.

    Otherwise SIGTERM leaves the terminal in raw mode, and a caller that catches SIGHUP never
    returns.
    """
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    for number, handler in before.items():
        if handler is not signal.SIG_IGN:
            signal.signal(number, lambda *_: close())
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class RepairerApp(App[None]):
    """The application. `RunScreen` shows the run itself."""

    TITLE = "repairer"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", priority=True)]

    def __init__(
        self,
        record: Path,
        actions: Actions,
        *,
        others: Sequence[RunSummary] = (),
        replay: bool = False,
    ) -> None:
        theme = initial_theme()
        # With the terminal's own colours, NO_COLOR means none at all, not shades of grey.
        super().__init__(_HangUpSafeDriver, ansi_color=True if theme.startswith("ansi") else None)
        self.animation_level = "none"
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self.theme = theme
        self.console.push_theme(named_styles(self.current_theme))
        self._actions = actions
        self._others = others
        event_source = EventSource(record, own_search=actions.send is not None)
        if replay:
            event_source.start_replay()
            event_source.advance()
        self.run_screen = RunScreen(event_source, actions)

    def on_mount(self) -> None:
        self.push_screen(self.run_screen)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "pick_run":
            return len(self._others) > 1 and self._actions.send is None
        return action != "light_or_dark" or not self.current_theme.ansi

    def action_light_or_dark(self) -> None:
        self.theme = (LIGHT if self.current_theme.dark else DARK).name
        self.console.pop_theme()
        self.console.push_theme(named_styles(self.current_theme))
        self.run_screen.show()

    def action_pick_run(self) -> None:
        runs = [run if run.result else summarise(run.directory) for run in self._others]
        self.push_screen(Picker(runs, self.run_screen.event_source.record), self._open)

    def _open(self, record: Path | None) -> None:
        if record:
            self.run_screen = RunScreen(EventSource(record), self._actions)
            self.switch_screen(self.run_screen)

    async def action_quit(self) -> None:
        """Quit, asking first if that would stop a search in this process."""
        event_source = self.run_screen.event_source
        send = self._actions.send
        if send is None or not event_source.running or event_source.state.stop_requested:
            self.exit()
        elif isinstance(self.screen, ModalScreen):
            self.simulate_key("escape")
        else:
            self.run_worker(self._stop_and_quit(send))

    async def _stop_and_quit(self, send: commands.Send) -> None:
        if await commands.stop(self, send, "Stop the search and quit?"):
            self.exit()
