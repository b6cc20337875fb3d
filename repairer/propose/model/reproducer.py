"""The model as the writer of a test, for a bug that only a report shows."""

import re
from collections.abc import Sequence
from contextlib import suppress

from repairer.llm.client import CallContext, CallFailed
from repairer.patch.patch import Patch
from repairer.propose.model import prompts
from repairer.propose.model.agent import (
    Conclusion,
    Conversation,
    ModelSession,
    PromptContext,
    converse,
)
from repairer.propose.model.replies import spoken
from repairer.propose.model.tools import Toolbox
from repairer.propose.model.untrusted_text import as_data, public_diff, readable
from repairer.propose.protocol import CodeRunner, Findings, Proposal, UnappliedEdit
from repairer.record.log import Emit
from repairer.text import one_line, shorten, some_of

_EXAMPLE_LINES = 40
_DENIAL = re.compile(r"^[ *`#]*UNRELATED\b[*`:.\s-]*(.*)", re.M | re.DOTALL)


class Reproducer:
    def __init__(
        self,
        session: ModelSession,
        emit: Emit,
        code_runner: CodeRunner,
        root: Findings,
        tests: Sequence[str],
    ) -> None:
        self._session, self._emit, self._code_runner = session, emit, code_runner
        self._root, self._tests = root, tests
        self._refused: list[str] = []

    @property
    def instruction(self) -> str:
        parts = [prompts.REPRODUCE]
        if self._tests and (example := readable(self._root.evidence.files, self._tests[0])):
            parts.append(as_data("the test files", some_of(self._tests, 30)))
            parts.append(as_data(self._tests[0], "".join(example.lines[:_EXAMPLE_LINES])[:2000]))
        return "\n".join([*parts, *self._refused])

    def write(self, job: CallContext) -> Patch | str:
        """The test, or why there is none."""

        def exchange(conversation: Conversation, prompt_context: PromptContext) -> Conclusion:
            room = prompt_context.room // 3
            toolbox = Toolbox(
                self._root, self._code_runner, prompt_context.redact, job.cancel, room
            )
            return converse(
                conversation, prompt_context.redact(self.instruction), toolbox, job, self._emit
            )

        try:
            written = self._session.hold(job, self._root, "reproduce", exchange)
        except CallFailed as failure:
            return f"No test came of it: {failure}."
        if isinstance(written, Proposal):
            return written.patch
        return written.critique if isinstance(written, UnappliedEdit) else "The reply held no test."

    def warning(self, test: Patch, failures: str, job: CallContext) -> str:
        """A second reading, in a conversation of its own. It can only refuse the test."""

        def question(prompt_context: PromptContext) -> str:
            return f"{prompt_context.redact(self._shown(test, failures))}\n{prompts.SAME_BUG}"

        with suppress(CallFailed):
            answer = self._session.ask(job, self._root, "check the test", question)
            if denial := _DENIAL.search(spoken(answer)):
                return f"It does not show the reported bug: {one_line(denial[1], 400)}"
        return ""

    def refused(self, test: Patch, objection: str, failures: str) -> None:
        why = as_data("why it was refused", objection)
        self._refused.append(f"An earlier attempt:\n{self._shown(test, failures)}\n{why}")

    def _shown(self, test: Patch, failures: str) -> str:
        diff = shorten(public_diff(test, self._root.evidence.files), 4000)
        return f"{as_data('the test', diff)}\n{as_data('its failures', failures)}"
