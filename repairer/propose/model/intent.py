"""Asks the model whether the breaking change was meant, and has it adapt the tests' calls."""

import re
import time
from dataclasses import dataclass

from repairer.llm.client import CallContext, CallFailed
from repairer.patch.patch import Patch
from repairer.propose.model.conversation import Conversation
from repairer.propose.model.replies import without_thinking
from repairer.propose.model.session import ModelSession, PromptContext
from repairer.propose.model.tool_loop import Conclusion, run_tool_loop
from repairer.propose.model.untrusted_text import as_data
from repairer.propose.protocol import CodeRunner, Findings, Proposal, UnappliedEdit
from repairer.stops import Stop
from repairer.text import escape_surrogates, one_line
from repairer_sandboxes.cancel import Cancel

_WAS_IT_MEANT = """\
The best repair that was found only reverts the change that broke the tests. Read that change's \
message and diff. Which is likelier: that its author meant the new result, so that the tests are \
out of date, or that the new result is a mistake? Reply `MEANT: ` or `MISTAKE: `, and then the \
reason in one sentence."""

_FOLLOW_RENAMES = """\
This task is the exception: edit only the tests, and no other code. The user says that the recent \
change was meant. Where it renamed or moved a function, class, attribute or parameter, or changed \
a signature, update the tests' imports and calls to match, as its author would have. Keep every \
test, input and assertion, and add no shim, mock or skip. Leave the expected values as they are, \
even wrong ones: they are updated afterwards. Leave any failure that is a bug in the code. If no \
failure comes from such a change, reply `NONE`."""

_ANSWER_SECONDS = 60
_VERDICT = re.compile(r"^[ *`#]*(MEANT|MISTAKE)\b[*`:.\s-]*(.*)", re.M | re.DOTALL)
_NONE = re.compile(r"^[ *`#]*NONE\b", re.M)


@dataclass(frozen=True)
class Intent:
    """The model's opinion of the breaking change."""

    was_meant: bool
    reason: str


def ask_intent(session: ModelSession, root: Findings, cancel: Cancel) -> Intent | None:
    """Return whether the change was likelier meant or a mistake, or None without an answer."""
    deadline = time.monotonic() + _ANSWER_SECONDS
    context = CallContext(cancel, lambda: deadline - time.monotonic())
    try:
        answer = session.ask(context, root, "judge the change", lambda prompt: _WAS_IT_MEANT)
    except (CallFailed, Stop):  # The patch is verified, and needs no opinion.
        return None
    if verdict := _VERDICT.search(without_thinking(answer)):
        return Intent(verdict[1] == "MEANT", escape_surrogates(one_line(verdict[2], 300)))
    return None


def follow_renames(
    session: ModelSession,
    root: Findings,
    code_runner: CodeRunner,
    context: CallContext,
    objection: str = "",
) -> Patch | str:
    """Return a patch, perhaps empty, that updates the tests' calls, or else what went wrong.

    `objection` says why an earlier attempt was refused.
    """
    instruction = _FOLLOW_RENAMES
    if objection:
        instruction += f"\n{as_data('why an earlier attempt was refused', objection)}"

    def exchange(conversation: Conversation, prompt: PromptContext) -> Conclusion:
        toolbox = prompt.toolbox(root, code_runner, context)
        return run_tool_loop(conversation, prompt.redact(instruction), toolbox, _says_none)

    try:
        conclusion = session.converse(context, root, "update the tests", exchange)
    except CallFailed as failure:
        return f"There was no answer: {failure}."
    if isinstance(conclusion, UnappliedEdit):
        return conclusion.critique
    return conclusion.patch if isinstance(conclusion, Proposal) else Patch()


def _says_none(text: str) -> bool:
    return _NONE.search(without_thinking(text)) is not None
