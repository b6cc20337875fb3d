"""Dialogs: confirmations, text prompts, the search's question, help and the run picker."""

from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Button, Input, OptionList, Static

from repairer.record.events import ROOT
from repairer.record.evidence import Question
from repairer.record.log import RECORD_NAME
from repairer.record.runs import RunSummary
from repairer.text import one_line
from repairer_tui.canvas import Page
from repairer_tui.keys import help_lines
from repairer_tui.text import stop_appearance, styled

_POLL_SECONDS = 0.2


def _box(title: str, hint: str, classes: str = "") -> Vertical:
    box = Vertical(classes=f"dialog {classes}")
    box.border_title, box.border_subtitle = styled((title, "heading")), styled((hint, "muted"))
    return box


class Confirm(ModalScreen[bool]):
    """Asks a yes-or-no question."""

    AUTO_FOCUS = "#no"  # A stray Enter must change nothing.
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(True)"),
        Binding("n,escape,q", "dismiss(False)"),
        Binding("left,right", "app.focus_next"),
    ]

    def __init__(self, question: str, verb: str, *lines: Text) -> None:
        super().__init__()
        self._question = question
        self._verb = verb
        self._lines = lines

    def compose(self) -> ComposeResult:
        with _box(self._question, ""):
            yield VerticalScroll(Static(Text("\n").join(self._lines)), can_focus=False)
            with Horizontal():
                yield Button(f"y  {self._verb}", id="yes", compact=True)
                yield Button("n  Cancel", id="no", compact=True)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss(event.button.id == "yes")


class Ask(ModalScreen[str]):
    """Asks for a line of text; the answer is empty if the user cancels."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss('')")]

    def __init__(self, question: str, *lines: Text, suggestion: str = "") -> None:
        super().__init__()
        self._question = question
        self._lines = lines
        self._suggestion = suggestion

    def compose(self) -> ComposeResult:
        with _box(self._question, "⏎ confirms · esc cancels"):
            yield Static(Text("\n").join(self._lines))
            yield Input(self._suggestion, compact=True)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value.strip())


class Answer(ModalScreen[int | None]):
    """Asks the search's question. It returns the right choice's node, or the root if none is right.

    It closes with None if the user skips it, or once `is_open` is false.
    """

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)")]

    def __init__(self, question: Question, is_open: Callable[[], bool]) -> None:
        super().__init__()
        self._question = question
        self._is_open = is_open

    def compose(self) -> ComposeResult:
        outcomes = (styled(f" It {choice.outcome}.") for choice in self._question.choices)
        with _box("Several patches pass the tests", "↑↓ choose · ⏎ answers · esc skips"):
            yield Static(styled(self._question.text))
            yield OptionList(*outcomes, styled(" None of these."), compact=True, id="answers")

    def on_mount(self) -> None:
        self.query_one(OptionList).highlighted = None  # A stray Enter must answer nothing.
        self.set_interval(_POLL_SECONDS, self._close_if_late)

    def _close_if_late(self) -> None:
        if self.is_active and not self._is_open():
            self.dismiss(None)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        nodes = [*(choice.node for choice in self._question.choices), ROOT]
        self.dismiss(nodes[event.option_index])


class Help(ModalScreen[None]):
    """Lists the keys and the tree's symbols."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark", "dismiss")]

    def compose(self) -> ComposeResult:
        with _box("Keys", "↑↓ scroll · esc closes", "large"):
            yield Page()

    def on_mount(self) -> None:
        self.query_one(Page).write(help_lines)


class Picker(ModalScreen[Path | None]):
    """Lists runs, and returns the path of the chosen one's record."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,o", "dismiss(None)"),
        Binding("j", "app.simulate_key('down')"),
        Binding("k", "app.simulate_key('up')"),
    ]

    def __init__(self, runs: Sequence[RunSummary], current: Path) -> None:
        super().__init__()
        self._runs = runs
        self._current = current

    def compose(self) -> ComposeResult:
        with _box("Runs", "⏎ opens · esc closes", "list"):
            yield OptionList(*map(_run_text, self._runs), compact=True)

    def on_mount(self) -> None:
        names = [run.directory.name for run in self._runs]
        if self._current.parent.name in names:
            self.query_one(OptionList).highlighted = names.index(self._current.parent.name)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._runs[event.option_index].directory / RECORD_NAME)


def _run_text(run: RunSummary) -> Text:
    outcome, result = run.outcome, run.result
    unfinished = ("●", "warn") if outcome == "running" else ("✕", "bad")
    glyph, style = stop_appearance(result.stop_reason) if result else unfinished
    project = PurePath(run.started.path).name if run.started else ""
    return styled(
        (f" {glyph} {outcome.replace('_', ' '):<20}", style),
        (f"{one_line(project, 15):<16}", "bold"),
        (run.directory.name, "muted"),
        (f" {result.candidates:>7,} tried" if result else "", "muted"),
    )
