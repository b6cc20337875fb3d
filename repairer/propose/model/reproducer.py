"""Asks the model to write a failing test from a bug report."""

import re
from collections.abc import Sequence

from repairer.guard.guard import without_options
from repairer.llm.client import CallContext, CallFailed
from repairer.patch.patch import Patch
from repairer.propose.model import prompts
from repairer.propose.model.conversation import Conversation
from repairer.propose.model.replies import without_thinking
from repairer.propose.model.session import ModelSession, PromptContext
from repairer.propose.model.tool_loop import Conclusion, run_tool_loop
from repairer.propose.model.untrusted_text import as_data, public_diff, public_source
from repairer.propose.protocol import CodeRunner, Findings, Proposal, UnappliedEdit
from repairer.text import one_line, shorten, some_of

_EXAMPLE_LINES = 40
_UNRELATED = re.compile(r"^[ *`#]*UNRELATED\b[*`:.\s-]*(.*)", re.M | re.DOTALL)


class Reproducer:
    """Writes tests for one bug report. Each attempt is told why the earlier ones were rejected."""

    def __init__(
        self,
        session: ModelSession,
        code_runner: CodeRunner,
        root: Findings,
        test_files: Sequence[str],
    ) -> None:
        self._session = session
        self._code_runner = code_runner
        self._root = root
        self._test_files = test_files
        self._rejections: list[str] = []

    @property
    def instruction(self) -> str:
        """The request for a test, with an example from the project and the rejected attempts."""
        parts = [prompts.REPRODUCE]
        paths = self._test_files
        if paths and (example := public_source(self._root.evidence.files, paths[0])):
            parts.append(as_data("the test files", some_of(paths, 30)))
            parts.append(as_data(paths[0], "".join(example.lines[:_EXAMPLE_LINES])[:2000]))
        return "\n".join([*parts, *self._rejections])

    def write(self, context: CallContext) -> Patch | str:
        """Return a patch that adds the test, or the reason why there is none."""

        def exchange(conversation: Conversation, prompt: PromptContext) -> Conclusion:
            toolbox = prompt.toolbox(self._root, self._code_runner, context)
            return run_tool_loop(conversation, prompt.redact(self.instruction), toolbox)

        try:
            conclusion = self._session.converse(context, self._root, "reproduce", exchange)
        except CallFailed as failure:
            return f"No test was written: {failure}."
        if isinstance(conclusion, Proposal):
            return conclusion.patch
        if isinstance(conclusion, UnappliedEdit):
            return conclusion.critique
        return "The reply contained no test."

    def review(self, test: Patch, failures: str, context: CallContext) -> str:
        """Ask in a new conversation whether the test shows the bug. Return any objection."""

        def question(prompt: PromptContext) -> str:
            return f"{prompt.redact(self._describe(test, failures))}\n{prompts.SAME_BUG}"

        try:
            answer = self._session.ask(context, self._root, "check the test", question)
        except CallFailed:
            return ""
        if unrelated := _UNRELATED.search(without_thinking(answer)):
            return f"It does not show the reported bug: {one_line(unrelated[1], 400)}"
        return ""

    def reject(self, test: Patch, objection: str, failures: str) -> None:
        """Add a rejected test to the instruction for later attempts."""
        reason = as_data("why it was refused", without_options(objection))
        self._rejections.append(f"An earlier attempt:\n{self._describe(test, failures)}\n{reason}")

    def _describe(self, test: Patch, failures: str) -> str:
        diff = shorten(public_diff(test, self._root.evidence.files), 4000)
        return f"{as_data('the test', diff)}\n{as_data('its failures', failures)}"
