"""Asks the search's question on an interactive terminal."""

import os
import select
import termios
from collections.abc import Callable

from repairer.cli.output import say
from repairer.record.events import ROOT, CommandReceived
from repairer.record.evidence import ANSWER_SECONDS, Question

_STDIN = 0
_POLL_SECONDS = 0.1
_MAX_LINE_BYTES = 4096


def can_ask() -> bool:
    """Return whether a person can see a question and answer it."""
    if os.environ.get("CI") or not all(map(os.isatty, (_STDIN, 1, 2))):
        return False
    try:  # A background job that reads from its terminal is suspended.
        return os.tcgetpgrp(_STDIN) == os.getpgrp()
    except OSError:
        return False


def ask(question: Question, is_open: Callable[[], bool]) -> CommandReceived:
    """Return the user's answer, or a skip if none comes while `is_open` is true."""
    skip = CommandReceived("skip")
    if not can_ask():  # The run may have been put in the background since it began.
        return skip
    termios.tcflush(_STDIN, termios.TCIFLUSH)  # What was typed earlier is no answer.
    say(f"Several patches pass the tests. {question.text}", "heading", err=True)
    node_by_reply = {"0": ROOT}
    for number, choice in enumerate(question.choices, 1):
        node_by_reply[str(number)] = choice.node
        say(f"  {number}  It {choice.outcome}.", err=True)
    say("  0  None of these.", err=True)
    while True:
        say(f"Type a number, or press Enter to skip (it waits {ANSWER_SECONDS} s).", err=True)
        reply = _read_line(is_open)
        if reply in node_by_reply:
            return CommandReceived("answer", node_by_reply[reply])
        if not reply:
            return skip


def _read_line(is_open: Callable[[], bool]) -> str:
    # `input` cannot be interrupted when the time is up or the run is stopped.
    while is_open():
        if select.select([_STDIN], [], [], _POLL_SECONDS)[0]:
            return os.read(_STDIN, _MAX_LINE_BYTES).decode(errors="replace").strip()
    return ""
