"""The LLM proposer. An expansion is one conversation, or several parallel ones."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from repairer.llm import model_names
from repairer.llm.client import CallFailed, ModelClient
from repairer.propose.model import prompts
from repairer.propose.model.conversation import Conversation
from repairer.propose.model.memory import add_lesson
from repairer.propose.model.prompts import write_progress
from repairer.propose.model.replies import OutdatedTest, read_list
from repairer.propose.model.session import ModelSession, PromptContext, call_context
from repairer.propose.model.tool_loop import Conclusion, Prose, run_tool_loop
from repairer.propose.model.untrusted_text import as_data
from repairer.propose.protocol import (
    LLM_BASED,
    Batch,
    CodeRunner,
    FeedbackLevel,
    Findings,
    Proposal,
    ProposalRequest,
    UnappliedEdit,
)
from repairer.stops import Stop
from repairer.workspace.history import RecentChange

_DIAGNOSE = "diagnose"
_Outcome = Conclusion | CallFailed | Stop  # How one conversation ended.


class ModelProposer:
    """Asks a language model to draft a patch, or to revise one that failed."""

    name = "model"
    traits = LLM_BASED

    def __init__(
        self, client: ModelClient, code_runner: CodeRunner, changes: Sequence[RecentChange]
    ) -> None:
        self.session = ModelSession(client, changes)  # The reviewer and reproducer share it.
        self._settings = client.settings
        self._recorder = client.recorder
        self._code_runner = code_runner

    def first_prompt(self, findings: Findings, instruction: str = prompts.DRAFT) -> str:
        """Return what the first request would contain: the tools, instructions and task."""
        prefix = self.session.prompt_context(findings, model_names(self._settings)[0]).cached_prefix
        tools = "\n".join(json.dumps(tool, separators=(",", ":")) for tool in prefix.tools)
        return "\n\n".join([tools, prefix.system, prefix.task, instruction])

    def propose(self, request: ProposalRequest) -> Batch:
        root = request.examine(request.node.lineage()[0])
        findings = _node_findings(request, root)
        if request.feedback_level is FeedbackLevel.INFORMED:
            request = add_lesson(request, root, self.session, self._recorder)
        if request.node.parent is None:
            purpose, instruction = "draft", prompts.DRAFT
        else:
            purpose, instruction = "revise", prompts.REVISE
        if self._last_reply_was_unusable():
            instruction += f"\n{prompts.NO_PATCH_LAST_TIME}"

        def attempt(purpose: str, instruction: str, branch: int = 0) -> _Outcome:
            try:
                outcome = self._converse(request, root, findings, purpose, instruction, branch)
            except (CallFailed, Stop) as error:
                return error  # Raising would lose the patches of the other branches.
            if isinstance(outcome, Proposal):
                outcome = replace(outcome, prior=1 / max(branch, 1))
                if branch:
                    request.offer(outcome)
            return outcome

        if request.width <= 1:
            return _as_batch([attempt(purpose, instruction)])
        if request.feedback_level is FeedbackLevel.INDEPENDENT:
            instruction_by_branch = dict.fromkeys(range(1, request.width + 1), instruction)
        else:
            # This call also writes the task to the cache, for the branches to read.
            answer = attempt(_DIAGNOSE, prompts.diagnose(request.width))
            if not isinstance(answer, Prose):
                return _as_batch([answer])
            diagnoses = read_list(answer.text)[: request.width]
            instruction_by_branch = _branch_instructions(instruction, diagnoses)
        with ThreadPoolExecutor(len(instruction_by_branch), "model branch") as pool:
            futures = [
                pool.submit(attempt, purpose, text, branch)
                for branch, text in instruction_by_branch.items()
            ]
            return _as_batch([future.result() for future in futures])

    def _converse(
        self,
        request: ProposalRequest,
        root: Findings,
        findings: Findings,
        purpose: str,
        instruction: str,
        branch: int,
    ) -> Conclusion:
        context = call_context(request)
        code_runner = None if request.feedback_level is FeedbackLevel.BLIND else self._code_runner
        is_answer = _is_list if purpose == _DIAGNOSE else None

        def exchange(conversation: Conversation, prompt: PromptContext) -> Conclusion:
            progress = write_progress(
                request,
                findings,
                prompt.task,
                prompt.redact,
                prompt.budget,
                is_continued=conversation.is_continued,
            )
            message = f"{progress}\n\n{instruction}".strip()
            toolbox = prompt.toolbox(findings, code_runner, context)
            return run_tool_loop(conversation, message, toolbox, is_answer)

        # Its own conversation has the model's look-ups and reasoning, and is in the cache.
        after = request.node.proposed.call
        return self.session.converse(context, root, purpose, exchange, branch, after)

    def _last_reply_was_unusable(self) -> bool:
        expansions = list(self._recorder.state.expansions.values())
        ends = [each.ended for each in expansions if each.ended and each.calls]
        return bool(ends) and ends[-1].unusable


def _node_findings(request: ProposalRequest, root: Findings) -> Findings:
    """Return the node's code and failures, running its tests only if the model may see them."""
    node = request.node
    if not node.patch:
        return root
    if node.passing or request.feedback_level is FeedbackLevel.BLIND:
        return root.with_patch(node.patch)
    return request.examine(node)


def _is_list(text: str) -> bool:
    return len(read_list(text)) > 1


def _branch_instructions(instruction: str, diagnoses: Sequence[str]) -> dict[int, str]:
    """Return an instruction for each diagnosis, by branch number, or else one for branch 0."""
    instruction_by_branch = {}
    for branch, diagnosis in enumerate(diagnoses, 1):
        parts = [instruction, prompts.BRANCH, as_data("your diagnosis", diagnosis)]
        others = "\n".join(other for other in diagnoses if other != diagnosis)
        if others:
            parts.append(as_data("the other diagnoses", others))
        instruction_by_branch[branch] = "\n".join(parts)
    return instruction_by_branch or {0: instruction}


def _as_batch(outcomes: Sequence[_Outcome]) -> Batch:
    """Combine the branches' outcomes. Raise Stop if one calls for it and none has a patch."""
    proposals = [each for each in outcomes if isinstance(each, Proposal)]
    unapplied = [each for each in outcomes if isinstance(each, UnappliedEdit)]
    outdated = [each for each in outcomes if isinstance(each, OutdatedTest)]
    stops = [each for each in outcomes if isinstance(each, Stop)]
    failures = [each for each in outcomes if isinstance(each, CallFailed)]
    if outdated and not proposals:
        raise outdated[0].as_stop()
    if stops and not proposals:
        raise stops[0]
    if outdated:
        warning = f"Another draft concluded that the test is out of date: {outdated[0].summary}"
        return Batch((*proposals, *unapplied), warnings=(warning,))
    if proposals or unapplied:
        return Batch((*proposals, *unapplied))
    if len(failures) < len(outcomes):
        return Batch(failure="the reply contained no patch", unusable=True)
    return Batch(failure=str(failures[0]), unusable=any(each.unusable for each in failures))
