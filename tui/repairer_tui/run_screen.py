"""The screen that shows one run."""

import time
from collections.abc import Awaitable, Callable

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.screen import Screen
from textual.widgets import Input, Label

from repairer.record.state import Node
from repairer_tui import commands, keys
from repairer_tui.commands import Actions
from repairer_tui.dialogs import Help
from repairer_tui.event_source import EventSource
from repairer_tui.header import Banner, StatusBar
from repairer_tui.panes import VIEWS, Panes
from repairer_tui.tree import Fold

_TICK_SECONDS = 0.15  # Responsive, yet leaves the CPU to a search in the same process.
_BACKLOG_PAUSE_SECONDS = 0.008  # Time for key presses between slices of a backlog.


class RunScreen(Screen[None]):
    """Polls the event source, updates the widgets, and handles the keys."""

    BINDINGS = keys.BINDINGS
    AUTO_FOCUS = ""

    def __init__(self, event_source: EventSource, actions: Actions) -> None:
        super().__init__()
        self.event_source = event_source
        self.actions = actions
        self.following = event_source.moving
        self.status_bar = StatusBar(event_source)
        self.banner = Banner(event_source, can_apply=actions.apply is not None)
        self.panes = Panes(event_source)
        self.search_tree = self.panes.search_tree
        self.key_bar = keys.KeyBar()
        self._filter = Input(placeholder="a state, proposer, file, #id or any words", compact=True)
        hint = Label(" ⏎ keeps the filter · esc clears it ", classes="hint")
        self._filter_bar = Horizontal(Label(" / "), self._filter, hint, id="filter")
        self._ticked = time.monotonic()
        self._catching_up = False
        self._needs_update = False
        self._has_asked = False

    def compose(self) -> ComposeResult:
        yield from (self.status_bar, self.banner, self.panes, self._filter_bar, self.key_bar)

    def on_mount(self) -> None:
        self._filter_bar.display = False
        self.search_tree.select(self.event_source.state.best)
        self.panes.fit(self.app.size)
        self.show()
        self.set_interval(_TICK_SECONDS, self.tick)

    def on_resize(self, event: events.Resize) -> None:
        self.panes.fit(event.size)
        self.banner.show()

    def on_screen_resume(self) -> None:
        if self._needs_update:
            self.show()

    def tick(self) -> None:
        self._advance()
        if self.app.screen is not self:
            return  # Behind a dialog, a repaint costs the whole screen.
        self._ask_if_awaited()
        if self._needs_update:
            self.show()
        elif self.event_source.moving:
            self.status_bar.show()

    def _ask_if_awaited(self) -> None:
        source, send = self.event_source, self.actions.send
        if send and source.state.awaits_answer and not (source.replay or self._has_asked):
            self._has_asked = True
            self.run_worker(commands.answer(self.app, source, send))

    def _advance(self) -> None:
        now = time.monotonic()
        elapsed, self._ticked = now - self._ticked, now
        self._needs_update |= self.event_source.advance(elapsed)
        if self.event_source.behind and not self._catching_up:
            self._catching_up = True
            self.set_timer(_BACKLOG_PAUSE_SECONDS, self._catch_up)

    def _catch_up(self) -> None:
        self._catching_up = False
        self._advance()

    def show(self) -> None:
        """Update every widget from the event source."""
        event_source, tree = self.event_source, self.search_tree
        self._needs_update = False
        ended = not event_source.moving and not event_source.behind
        tree.show(event_source.outline, following=self.following and not ended)
        if self.following:
            tree.select(event_source.state.best if ended else event_source.latest)
            self.following = not ended
        self.panes.show()
        self.status_bar.show()
        self.banner.show()
        self._show_keys()

    def _show_keys(self) -> None:
        self.key_bar.show([key for key in keys.KEYS if key.label and self._offers(key.action)])

    def _offers(self, action: str) -> bool:
        """Return whether the footer should list the action's key."""
        if action.startswith("app."):
            return bool(self.app.check_action(action.removeprefix("app."), ()))
        if action == "apply" and not self.event_source.state.accepted:
            return False
        if action == "replay" and self.event_source.moving:
            return False
        return self.check_action(action.partition("(")[0], ())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        event_source = self.event_source
        match action:
            case "hint" | "prune" | "stop":
                steerable = (
                    self.actions.send is not None
                    and event_source.running
                    and not event_source.replay
                )
                return steerable and (action == "stop" or bool(event_source.state.nodes))
            case "pause" | "step" | "speed" | "end_replay":
                return event_source.replay is not None
            case "replay":
                return bool(event_source.history) and not event_source.problem
            case "follow":
                return event_source.moving and bool(event_source.state.nodes)
            case "apply":
                return self.actions.apply is not None and not event_source.moving
            case "back":
                off_tree = bool(event_source.state.nodes) and self.focused is not self.search_tree
                return off_tree or bool(self.panes.enlarged or event_source.outline.words)
            case "" | "filter" | "best" | "enlarge" | "save":
                return bool(event_source.state.nodes)
        return True

    def on_descendant_focus(self) -> None:
        self._show_keys()

    def on_search_tree_moved(self) -> None:
        self.following = False
        self.show()

    def action_best(self) -> None:
        self._go_to(self.event_source.state.best)

    def _go_to(self, node: Node | None) -> None:
        """Select the node, clearing the filter if that hides it."""
        if node:
            if self.event_source.outline.words and node.id not in self.event_source.outline.matches:
                self._filter.value = ""
                self.event_source.filter("")
            self.event_source.outline.reveal(node)
            self.following = False
            self.search_tree.show(self.event_source.outline, following=False)
            self.search_tree.select(node)
            self.show()

    def action_follow(self) -> None:
        self.following = not self.following
        self.show()

    def action_filter(self) -> None:
        if self.panes.enlarged not in (None, self.search_tree):
            self.panes.enlarge(None)
        self._filter_bar.display = True
        self.key_bar.display = False
        self.set_focus(self._filter)

    def on_input_changed(self, event: Input.Changed) -> None:
        self.event_source.filter(event.value)
        self._advance()
        self.show()

    def on_input_submitted(self) -> None:
        outline, tree = self.event_source.outline, self.search_tree
        self.set_focus(tree)
        if outline.matches and not (tree.node and tree.node.id in outline.matches):
            matches = (row for row in outline.rows if isinstance(row, Node))
            self._go_to(next((node for node in matches if node.id in outline.matches), None))

    def on_input_blurred(self) -> None:
        self._filter_bar.display = False
        self.key_bar.display = True

    def action_back(self) -> None:
        if self.focused is self._filter:
            self._filter.value = ""
        elif self.panes.enlarged:
            self.panes.enlarge(None)
        elif self.focused is self.search_tree:
            self._filter.value = ""
        self.set_focus(self.search_tree)
        self._show_keys()

    def action_enlarge(self) -> None:
        if self.focused is not self._filter:
            self.panes.enlarge(None if self.panes.enlarged else self.focused)
            self._show_keys()

    def action_view(self, number: int) -> None:
        self.panes.open(VIEWS[number - 1], focus=True)

    def action_next_tab(self, steps: int) -> None:
        self.panes.next_tab(steps)

    def action_diff_base(self) -> None:
        self.panes.against_parent = not self.panes.against_parent
        self.panes.open(VIEWS[0], focus=False)

    def action_help(self) -> None:
        self.app.push_screen(Help())

    def action_replay(self) -> None:
        self.event_source.start_replay()
        self._filter.value = ""
        self.following = True
        self.tick()

    def action_pause(self) -> None:
        if replay := self.event_source.replay:
            replay.paused = not replay.paused
            self.status_bar.show()

    def action_step(self) -> None:
        if replay := self.event_source.replay:
            replay.step()
            self.tick()

    def action_speed(self, steps: int) -> None:
        if replay := self.event_source.replay:
            replay.change_speed(steps)
            self.status_bar.show()

    def action_end_replay(self) -> None:
        self.event_source.replay = None
        self.tick()

    def action_apply(self) -> None:
        state = self.event_source.state
        if state.accepted is None:
            commands.notify(
                self.app, "Only a verified patch can be applied; s saves any patch.", "warning"
            )
        elif self.actions.apply:
            self._go_to(state.nodes[state.accepted.node])  # Show the diff that will be applied.
            self.panes.against_parent = False
            self.panes.open(VIEWS[0], focus=False)
            self.run_worker(commands.apply(self.app, self.event_source, self.actions.apply))

    def action_save(self) -> None:
        self._with_node(lambda node: commands.save(self.app, self.event_source, node))

    def action_stop(self) -> None:
        if send := self.actions.send:
            self.run_worker(commands.stop(self.app, send))

    def action_prune(self) -> None:
        if send := self.actions.send:
            self._with_node(lambda node: commands.prune(self.app, send, node))

    def action_hint(self) -> None:
        if send := self.actions.send:
            self._with_node(lambda node: commands.hint(self.app, self.event_source, send, node))

    def _with_node(self, command: Callable[[Node], Awaitable[None]]) -> None:
        """Run a command on the selected node."""
        row = self.search_tree.row
        if isinstance(row, Fold):
            commands.notify(self.app, "This row is a fold; choose a node.", "warning")
        elif row:
            self.on_search_tree_moved()  # The cursor must stay on the node that is asked about.
            self.run_worker(command(row))
