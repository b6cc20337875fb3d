"""The bounded exchange of tool calls and answers that ends in a patch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from repairer.propose.model import instructions
from repairer.propose.model.calls import CallContext, CallFailed
from repairer.propose.model.conversation import Conversation, Reply, text_block, tool_result
from repairer.propose.model.replies import Outdated, read_reply
from repairer.propose.model.tools import CONCLUDING, Answer, Toolbox
from repairer.propose.protocol import Proposal, UnappliedEdit
from repairer.record.recorder import Emit
from repairer.text import count

MOST_TURNS = 12  # Past this, a fresh draft is a better use of the money.
MOST_SLIPS = 3  # Turns with an invalid call or a misfit.
_MOST_CALLS_IN_A_TURN = 10
_LAST_TURN_SECONDS = 30  # With less time than this, another look-up would leave none to submit.


@dataclass(frozen=True)
class Prose:
    """A finished reply with no patch in it."""

    text: str


Conclusion = Proposal | UnappliedEdit | Outdated | Prose


def converse(
    conversation: Conversation,
    message: str,
    toolbox: Toolbox,
    job: CallContext,
    emit: Emit,
    *,
    is_answer: Callable[[str], object] = lambda text: False,
) -> Conclusion:
    """`is_answer` knows the text that the message asks for. Code that it quotes is no patch."""
    blocks = [text_block(message)]
    unapplied_edit: UnappliedEdit | None = None
    slips = 0
    for turn in range(1, MOST_TURNS + 1):
        reply = conversation.send(blocks)
        if not reply.tool_calls:
            if is_answer(reply.text):
                return Prose(reply.text)
            return read_reply(reply.text, toolbox.findings) or unapplied_edit or Prose(reply.text)
        answers = list(_answers(reply, toolbox, job, emit))
        conclusion = next((answer.conclusion for answer in answers if answer.conclusion), None)
        if isinstance(conclusion, Proposal | Outdated) or (
            conclusion and conclusion == unapplied_edit
        ):
            return conclusion
        unapplied_edit = conclusion or unapplied_edit
        slips += conclusion is not None or not all(answer.valid for answer in answers)
        if slips == MOST_SLIPS:
            break
        blocks = [
            tool_result(call, answer.text, not answer.valid or answer.conclusion is not None)
            for call, answer in zip(reply.tool_calls, answers, strict=True)
        ]
        if turn == MOST_TURNS - 1 or job.seconds_left() < _LAST_TURN_SECONDS:
            blocks.append(text_block(instructions.LAST_TURN))
    if unapplied_edit:
        return unapplied_edit
    what = "invalid tool calls" if slips == MOST_SLIPS else "look-ups"
    raise CallFailed(f"no patch after {count(turn, 'turn')} of {what}", unusable=True)


def _answers(reply: Reply, toolbox: Toolbox, job: CallContext, emit: Emit) -> Iterator[Answer]:
    several = sum(call.get("name") in CONCLUDING for call in reply.tool_calls) > 1
    for index, call in enumerate(reply.tool_calls):
        name, arguments = str(call.get("name")), call.get("input")
        recorded = reply.tools_used[index] if index < len(reply.tools_used) else None
        job.cancel.check()
        if recorded and name not in CONCLUDING:
            answer = Answer(recorded.output, recorded.valid)
        elif several and name in CONCLUDING:
            # They may be halves of one repair, or alternatives; choosing would be a guess.
            answer = Answer("Conclude once: put all the edits in one call.", valid=False)
        elif index >= _MOST_CALLS_IN_A_TURN and name not in CONCLUDING:
            answer = Answer(f"Not run: at most {_MOST_CALLS_IN_A_TURN} calls a turn.", valid=False)
        else:
            answer = toolbox.use(name, arguments)
        if recorded is None:
            emit(reply.used(call, answer.text, answer.valid))
        yield answer
