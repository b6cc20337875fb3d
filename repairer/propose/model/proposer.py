"""The model as a proposer: one expansion is a conversation, or several that branch."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from repairer.llm.client import CallFailed
from repairer.propose.model import prompts
from repairer.propose.model.agent import (
    Conclusion,
    Conversation,
    ModelSession,
    PromptContext,
    Prose,
    call_context,
    converse,
)
from repairer.propose.model.lessons import reflect
from repairer.propose.model.prompts import untested, write_progress
from repairer.propose.model.replies import Outdated, read_list
from repairer.propose.model.tools import Toolbox
from repairer.propose.model.untrusted_text import as_data
from repairer.propose.protocol import (
    LLM_BASED,
    Batch,
    CodeRunner,
    Findings,
    Proposal,
    ProposalRequest,
    Style,
    UnappliedEdit,
)
from repairer.record.log import Recorder
from repairer.settings.model import Settings
from repairer.stops import Stop
from repairer.workspace.history import RecentChange

_DIAGNOSE = "diagnose"
_Ending = Conclusion | CallFailed | Stop


class ModelProposer:
    name = "model"
    traits = LLM_BASED

    def __init__(
        self,
        settings: Settings,
        recorder: Recorder,
        code_runner: CodeRunner,
        changes: Sequence[RecentChange],
    ) -> None:
        self.session = ModelSession(settings, recorder, changes)  # Other calls share its budget.
        self._settings = settings
        self._recorder = recorder
        self._code_runner = code_runner

    def first_prompt(self, findings: Findings, instruction: str = prompts.DRAFT) -> str:
        """All that the first request would hold: the tools, the instructions and the task."""
        cached_prefix = self.session.prompt_context(findings, self._settings.model[0]).cached_prefix
        tools = "\n".join(json.dumps(tool, separators=(",", ":")) for tool in cached_prefix.tools)
        return "\n\n".join([tools, cached_prefix.system, cached_prefix.task, instruction])

    def propose(self, request: ProposalRequest) -> Batch:
        root = request.examine(request.node.lineage()[0])
        findings = _findings(request, root)
        if request.style is Style.INFORMED:
            request = reflect(request, root, self.session, self._recorder)
        revising = request.node.parent is not None
        purpose = "revise" if revising else "draft"
        instruction = prompts.REVISE if revising else prompts.DRAFT
        if self._last_reply_was_unusable():
            instruction += f"\n{prompts.NO_PATCH_LAST_TIME}"

        def attempt(purpose: str, instruction: str, branch: int = 0) -> _Ending:
            try:
                ending = self._converse(request, root, findings, purpose, instruction, branch)
            except (CallFailed, Stop) as error:
                return error  # A sibling's patch is paid for, and must not be lost with this.
            if isinstance(ending, Proposal):
                ending = replace(ending, prior=1 / max(branch, 1))
                if branch:
                    request.offer(ending)
            return ending

        if request.width <= 1:
            return _batch([attempt(purpose, instruction)])
        if request.style is Style.INDEPENDENT:
            demands = [(instruction, number + 1) for number in range(request.width)]
        else:
            # This call also writes the task to the cache, for the branches to read.
            listed = attempt(_DIAGNOSE, prompts.diagnose(request.width))
            if not isinstance(listed, Prose):
                return _batch([listed])
            demands = _branches(instruction, read_list(listed.text)[: request.width])
        with ThreadPoolExecutor(len(demands), "model branch") as pool:
            endings = [pool.submit(attempt, purpose, *pair) for pair in demands]
            return _batch([ending.result() for ending in endings])

    def _converse(
        self,
        request: ProposalRequest,
        root: Findings,
        findings: Findings,
        purpose: str,
        instruction: str,
        branch: int,
    ) -> Conclusion:
        job = call_context(request)
        code_runner = None if request.style is Style.BLIND else self._code_runner

        def is_list(text: str) -> bool:
            return purpose == _DIAGNOSE and len(read_list(text)) > 1

        def exchange(conversation: Conversation, prompt_context: PromptContext) -> Conclusion:
            room, redact = prompt_context.room, prompt_context.redact
            progress = write_progress(request, findings, prompt_context.task, redact, room)
            toolbox = Toolbox(findings, code_runner, redact, request.cancel, room // 3)
            message = f"{progress}\n\n{instruction}".strip()
            emit = self._recorder.emit
            return converse(conversation, message, toolbox, job, emit, is_answer=is_list)

        return self.session.hold(job, root, purpose, exchange, branch)

    def _last_reply_was_unusable(self) -> bool:
        expansions = list(self._recorder.state.expansions.values())
        ends = [each.ended for each in expansions if each.ended and each.calls]
        return bool(ends) and ends[-1].unusable


def _findings(request: ProposalRequest, root: Findings) -> Findings:
    node = request.node
    if not node.patch:
        return root  # A patch that changed nothing leaves the root's code.
    if node.passing or request.style is Style.BLIND:
        return untested(root, node)
    return request.examine(node)


def _branches(instruction: str, diagnoses: Sequence[str]) -> list[tuple[str, int]]:
    """Each branch's demand and number. Without a list there is one, which is free to choose."""
    branches = []
    for number, diagnosis in enumerate(diagnoses, 1):
        others = "\n".join(other for other in diagnoses if other != diagnosis)
        parts = [instruction, prompts.BRANCH, as_data("your diagnosis", diagnosis)]
        parts += [as_data("the other diagnoses", others)] if others else []
        branches.append(("\n".join(parts), number))
    return branches or [(instruction, 0)]


def _batch(endings: Sequence[_Ending]) -> Batch:
    outdated = [ending for ending in endings if isinstance(ending, Outdated)]
    warnings = tuple(
        f"Another draft held the test to be out of date: {o.why}" for o in outdated[:1]
    )
    proposals = [ending for ending in endings if isinstance(ending, Proposal)]
    if outdated and not proposals:
        raise outdated[0].stop()
    stops = [ending for ending in endings if isinstance(ending, Stop)]
    if stops and not proposals:
        raise stops[0]
    unapplied_edits = [ending for ending in endings if isinstance(ending, UnappliedEdit)]
    if proposals or unapplied_edits:
        return Batch((*proposals, *unapplied_edits), warnings=warnings)
    failures = [ending for ending in endings if isinstance(ending, CallFailed)]
    if len(failures) < len(endings):
        return Batch(failure="the reply held no patch", unusable=True)
    return Batch(failure=str(failures[0]), unusable=any(each.unusable for each in failures))
