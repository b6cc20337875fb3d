"""Answers the model's tool calls until it reaches a conclusion."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from repairer.llm.client import CallFailed
from repairer.llm.protocol import (
    text_block,
    tool_result,
)
from repairer.propose.model import prompts
from repairer.propose.model.conversation import Conversation, Reply
from repairer.propose.model.replies import OutdatedTest, read_reply
from repairer.propose.model.tools import Toolbox, ToolOutput, is_submission
from repairer.propose.protocol import (
    Proposal,
    UnappliedEdit,
)
from repairer.text import count

MAX_TURNS = 12  # After this many, a new draft is a better use of the money.
MAX_INVALID_TURNS = 3  # Turns with an invalid tool call, or with edits that do not apply.
_MAX_TOOL_CALLS_PER_TURN = 10
_LAST_TURN_SECONDS = 30  # With less time than this, another look-up would leave none to submit.


@dataclass(frozen=True)
class Prose:
    """A complete reply that contains no patch."""

    text: str


Conclusion = Proposal | UnappliedEdit | OutdatedTest | Prose


def run_tool_loop(
    conversation: Conversation,
    message: str,
    toolbox: Toolbox,
    is_answer: Callable[[str], bool] | None = None,
) -> Conclusion:
    """Send the message, and answer the model's tool calls until it reaches a conclusion.

    If the message asks for text, `is_answer` recognises that text, so that code quoted in it is
    not taken for a patch. Raise CallFailed if the turns run out.
    """
    blocks = [text_block(message)]
    unapplied: UnappliedEdit | None = None
    invalid_turns = 0
    was_reminded = False
    for turn in range(1, MAX_TURNS + 1):
        reply = conversation.send(blocks)
        if not reply.tool_calls:
            if is_answer and is_answer(reply.text):
                return Prose(reply.text)
            written = read_reply(reply.text, toolbox.findings)
            if not written and toolbox.has_tried_edits and not was_reminded:
                blocks, was_reminded = [text_block(prompts.NOT_SUBMITTED)], True
                continue
            return _from_call(written or unapplied or Prose(reply.text), reply)

        outputs = _run_tools(conversation, reply, toolbox)
        conclusion = next((output.conclusion for output in outputs if output.conclusion), None)
        if isinstance(conclusion, Proposal):
            return _from_call(conclusion, reply)
        if conclusion is not None:
            if conclusion == unapplied:  # The model is repeating itself.
                return conclusion
            unapplied = conclusion
        if any(output.is_error for output in outputs):
            invalid_turns += 1
            if invalid_turns == MAX_INVALID_TURNS:
                break

        blocks = [
            tool_result(tool_call, output.text, output.is_error)
            for tool_call, output in zip(reply.tool_calls, outputs, strict=True)
        ]
        if turn == MAX_TURNS - 1 or conversation.context.seconds_left() < _LAST_TURN_SECONDS:
            blocks.append(text_block(prompts.LAST_TURN))
    if unapplied:
        return unapplied
    what = "invalid tool calls" if invalid_turns == MAX_INVALID_TURNS else "look-ups"
    raise CallFailed(f"no patch after {count(turn, 'turn')} of {what}", unusable=True)


def _from_call(conclusion: Conclusion, reply: Reply) -> Conclusion:
    """Note on a patch which call wrote it, so that a revision can continue from there."""
    return replace(conclusion, call=reply.call) if isinstance(conclusion, Proposal) else conclusion


def _run_tools(conversation: Conversation, reply: Reply, toolbox: Toolbox) -> list[ToolOutput]:
    """Run and record a reply's tool calls. Look-ups that are already recorded are not repeated."""
    submits = [is_submission(str(each.get("name")), each.get("input")) for each in reply.tool_calls]
    toolbox.shown = conversation.text_sent
    outputs = []
    for index, tool_call in enumerate(reply.tool_calls):
        conversation.context.cancel.check()
        name = str(tool_call.get("name"))
        is_final = submits[index]
        recorded = reply.tools_used[index] if index < len(reply.tools_used) else None
        if recorded and not is_final:
            output = ToolOutput(recorded.output, recorded.valid)
            if recorded.valid:
                toolbox.replay(name, tool_call.get("input"))
        elif is_final and sum(submits) > 1:
            # They may be halves of one repair, or alternatives; choosing would be a guess.
            output = ToolOutput("Submit once: put all the edits in one call.", valid=False)
        elif index >= _MAX_TOOL_CALLS_PER_TURN and not is_final:
            text = f"Not run: at most {_MAX_TOOL_CALLS_PER_TURN} calls a turn."
            output = ToolOutput(text, valid=False)
        else:
            output = toolbox.use(name, tool_call.get("input"))
        if recorded is None:
            conversation.record_tool_use(reply, tool_call, output)
        outputs.append(output)
    return outputs
