"""Caches model replies, so that the methods in a benchmark start from the same drafts."""

import hashlib
import os
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from repairer.batch.transfer import CachedReply
from repairer.llm.client import CallContext, ModelClient
from repairer.llm.protocol import FinishReason, ModelReply, ModelRequest
from repairer.propose.model.proposer import ModelProposer
from repairer.propose.protocol import LLM_BASED, Batch, FeedbackLevel, ProposalRequest
from repairer.record.events import ModelAsked
from repairer.record.log import Recorder
from repairer.record.state import ModelCall
from repairer.search.scheduler import SearchConfig
from repairer.settings.model import Settings
from repairer.workspace.store import write_atomically

_KEY = re.compile(r"[0-9a-f]+-[0-9]+")


def load_replies(directory: Path) -> dict[str, CachedReply]:
    """Return the saved replies by key. An unreadable one is skipped, and so requested again."""
    replies = {}
    for file in directory.glob("*.json"):
        with suppress(OSError, msgspec.DecodeError):
            replies[file.stem] = msgspec.json.decode(file.read_bytes(), type=CachedReply)
    return replies


def save_replies(directory: Path, replies: Mapping[str, CachedReply]) -> None:
    """Write one file for each reply. The keys come from a worker, so their form is checked."""
    for key in filter(_KEY.fullmatch, replies):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(directory / f"{key}.json", msgspec.json.encode(replies[key]))


class CachingClient(ModelClient):
    """A client that answers the nth identical request of a run with the nth cached reply.

    A cached reply is recorded at its full price, so it counts towards the method's budget. The
    cache wraps the client and not the `Model`, so that neither a retry nor a `max_tokens` lowered
    by the budget changes which reply a request gets.
    """

    def __init__(
        self, settings: Settings, recorder: Recorder, known: Mapping[str, CachedReply]
    ) -> None:
        super().__init__(settings, recorder)
        self.new: dict[str, CachedReply] = {}  # Replies that were not in `known`.
        self._known = known
        self._seconds_by_replayed_call: dict[int, float] = {}
        self._count_by_request: Counter[bytes] = Counter()
        self._count_lock = threading.Lock()

    def call(self, context: CallContext, request: ModelRequest, event: ModelAsked) -> ModelCall:
        key = self._next_key(request)
        if key in self._known:
            return self._replay(context, event, self._known[key])
        started = time.monotonic()
        call = super().call(context, request, event)
        seconds = round(time.monotonic() - started, 3)
        reply = call.replied
        assert reply
        # A reply that this run's budget cut short would be wrong for a run that can afford more.
        limited_by_budget = call.asked.max_tokens < request.max_tokens
        if not (limited_by_budget and reply.stop_reason == FinishReason.MAX_TOKENS):
            self.new[key] = CachedReply(reply.content, reply.stop_reason, reply.usage, seconds)
        return call

    def spent_usd(self) -> float:
        """Return the cost of the uncached calls, counting an unknown one at its worst case."""
        total = 0.0
        for number, call in list(self.recorder.state.calls.items()):
            if number not in self._seconds_by_replayed_call:
                cost = call.replied.cost_usd if call.replied else None
                total += (call.asked.reserved_usd or 0.0) if cost is None else cost
        return total

    def replayed_seconds(self) -> float:
        """Return the time that the cached replies would have taken.

        Within an expansion, branch 0 runs first and the other branches then run in parallel.
        """
        expansions: defaultdict[int | None, dict[int, float]] = defaultdict(dict)
        for number, seconds in self._seconds_by_replayed_call.items():
            asked = self.recorder.state.calls[number].asked
            seconds_by_branch = expansions[asked.expansion]
            seconds_by_branch[asked.branch] = seconds_by_branch.get(asked.branch, 0) + seconds
        total = 0.0
        for seconds_by_branch in expansions.values():
            total += seconds_by_branch.pop(0, 0)
            total += max(seconds_by_branch.values(), default=0)
        return total

    def _next_key(self, request: ModelRequest) -> str:
        """Count the request, and return its hash followed by that count."""
        # Local servers accept any model name, so the name alone does not identify the model.
        endpoint = os.environ.get(self.model.endpoint_variable, "")
        prompt = self.model.encode(request)
        identity = (endpoint, request.model, request.max_tokens, self.settings.seed, prompt)
        digest = hashlib.sha256(msgspec.json.encode(identity, order="sorted")).digest()
        with self._count_lock:
            self._count_by_request[digest] += 1
            return f"{digest.hex()[:32]}-{self._count_by_request[digest]}"

    def _replay(self, context: CallContext, event: ModelAsked, cached: CachedReply) -> ModelCall:
        asked = self.cost_tracker.reserve(event, context.check)
        if cached.usage.output > asked.max_tokens:  # This run's budget would have cut it short.
            usage = msgspec.structs.replace(cached.usage, output=asked.max_tokens)
            reply = ModelReply([], FinishReason.MAX_TOKENS.value, usage)
        else:
            reply = ModelReply(cached.content, cached.stop_reason, cached.usage)
        self._seconds_by_replayed_call[asked.call] = cached.seconds
        return ModelCall(asked, self.cost_tracker.settle(asked, reply))


class _MatchedProposer:
    """The LLM proposer, with a first request that is the same under every strategy."""

    name = ModelProposer.name
    traits = LLM_BASED

    def __init__(self, proposer: ModelProposer, blind: bool) -> None:
        self._proposer = proposer
        self._blind = blind

    def propose(self, request: ProposalRequest) -> Batch:
        if request.expansion == 0:  # A wide search would otherwise start by listing diagnoses.
            request = replace(request, feedback_level=FeedbackLevel.INDEPENDENT)
        elif self._blind:
            request = replace(request, feedback_level=FeedbackLevel.BLIND, tried=(), lessons=())
        return self._proposer.propose(request)


def match_first_drafts(config: SearchConfig, blind: bool) -> SearchConfig:
    """Return a config whose first drafts other methods share. `blind` hides later test results."""
    proposers = [
        _MatchedProposer(proposer, blind) if isinstance(proposer, ModelProposer) else proposer
        for proposer in config.proposers
    ]
    return replace(config, proposers=proposers)
