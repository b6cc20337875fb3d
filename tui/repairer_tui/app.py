"""The application: themes, the picker and quitting. The run itself is `RunScreen`'s."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from textual.app import App
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen

from repairer.record.runs import RunSummary, summarise
from repairer_tui import errands, palette
from repairer_tui.actions import Actions
from repairer_tui.dialogs import Picker
from repairer_tui.feed import EventSource
from repairer_tui.run_screen import RunScreen
from repairer_tui.terminal import ForgivingDriver


class RepairerApp(App[None]):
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
        theme = palette.first_theme()
        # With the terminal's own colours, NO_COLOR means none at all, not shades of grey.
        super().__init__(ForgivingDriver, ansi_color=True if theme.startswith("ansi") else None)
        self.animation_level = "none"
        self.register_theme(palette.DARK)
        self.register_theme(palette.LIGHT)
        self.theme = theme
        self.console.push_theme(palette.named_styles(self.current_theme))
        self._actions, self._others = actions, others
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
        self.theme = (palette.LIGHT if self.current_theme.dark else palette.DARK).name
        self.console.pop_theme()
        self.console.push_theme(palette.named_styles(self.current_theme))
        self.run_screen.show()

    def action_pick_run(self) -> None:
        runs = [run if run.result else summarise(run.directory) for run in self._others]
        self.push_screen(Picker(runs, self.run_screen.event_source.record), self._open)

    def _open(self, record: Path | None) -> None:
        if record:
            self.run_screen = RunScreen(EventSource(record), self._actions)
            self.switch_screen(self.run_screen)

    async def action_quit(self) -> None:
        event_source, send = self.run_screen.event_source, self._actions.send
        if send is None or not event_source.running or event_source.state.stop_requested:
            self.exit()
        elif isinstance(self.screen, ModalScreen):
            self.simulate_key("escape")
        else:
            self.run_worker(self._stop_and_quit(send))

    async def _stop_and_quit(self, send: errands.Send) -> None:
        if await errands.stop(self, send, "Stop the search and quit?"):
            self.exit()
