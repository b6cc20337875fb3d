"""Caches model replies, so that benchmark runs can be compared."""

import hashlib
import os
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from repairer.batch.messages import CachedReply
from repairer.llm.client import CallContext, Caller
from repairer.propose.model.proposer import ModelProposer
from repairer.propose.protocol import (
    LLM_BASED,
    Batch,
    ProposalRequest,
    Proposer,
    ProposerTraits,
    Style,
)
from repairer.record.events import ModelAsked
from repairer.record.log import Recorder
from repairer.record.state import ModelCall
from repairer.search.scheduler import SearchConfig
from repairer.settings.model import Settings
from repairer.workspace.store import write_whole

_KEY = re.compile(r"[0-9a-f]+-[0-9]+")


# The cache of a model's replies, on the caller's disk: a folder for a task, a file for a reply.


def load_replies(directory: Path) -> dict[str, CachedReply]:
    """Whatever is unreadable is asked for again."""
    replies = {}
    for file in directory.glob("*.json"):
        with suppress(OSError, msgspec.DecodeError):
            replies[file.stem] = msgspec.json.decode(file.read_bytes(), type=CachedReply)
    return replies


def save_replies(directory: Path, replies: Mapping[str, CachedReply]) -> None:
    for key in filter(_KEY.fullmatch, replies):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(directory / f"{key}.json", msgspec.json.encode(replies[key]))


# Making runs comparable: they share the model's replies, and so their first drafts.


class CachingCaller(Caller):
    """Keeps replies by request and draw: the nth time that a run asks, it gets the nth reply.

    A reply from the cache is recorded at its price, so that it uses up the arm's budget too.
    """

    def __init__(
        self, settings: Settings, recorder: Recorder, known: Mapping[str, CachedReply]
    ) -> None:
        super().__init__(settings, recorder)
        self.new: dict[str, CachedReply] = {}
        self._seconds_by_replayed_call: dict[int, float] = {}
        self._known = known
        self._draws: Counter[bytes] = Counter()
        self._drawing = threading.Lock()

    def call(self, job: CallContext, wanted: ModelAsked, parameters: dict[str, Any]) -> ModelCall:
        key = self._key(wanted, parameters)
        if key in self._known:
            return self._replay(job, wanted, self._known[key])
        began = time.monotonic()
        call = super().call(job, wanted, parameters)
        assert call.replied
        reply, seconds = call.replied, round(time.monotonic() - began, 3)
        # What this run's budget cut short is no answer for a run that can afford more.
        if reply.stop_reason != "max_tokens" or call.asked.max_tokens == wanted.max_tokens:
            self.new[key] = CachedReply(reply.content, reply.stop_reason, reply.usage, seconds)
        return call

    def spent_usd(self) -> float:
        """A call without an answer counts at its worst case."""
        return sum(
            (call.replied.cost_usd if call.replied else call.asked.reserved_usd) or 0.0
            for number, call in list(self.recorder.state.calls.items())
            if number not in self._seconds_by_replayed_call
        )

    def replayed_seconds(self) -> float:
        """Branches of one expansion run side by side, after its branch 0."""
        seconds: defaultdict[int | None, defaultdict[int, float]]
        seconds = defaultdict(lambda: defaultdict(float))
        for number, taken in self._seconds_by_replayed_call.items():
            asked = self.recorder.state.calls[number].asked
            seconds[asked.expansion][asked.branch] += taken
        return sum(each.pop(0, 0) + max(each.values(), default=0) for each in seconds.values())

    def _key(self, wanted: ModelAsked, parameters: dict[str, Any]) -> str:
        endpoint = os.environ.get("ANTHROPIC_BASE_URL", "")  # Local servers take any model's name.
        request = (endpoint, wanted.model, wanted.max_tokens, self.settings.seed, parameters)
        digest = hashlib.sha256(msgspec.json.encode(request, order="sorted")).digest()
        with self._drawing:
            self._draws[digest] += 1
            return f"{digest.hex()[:32]}-{self._draws[digest]}"

    def _replay(self, job: CallContext, wanted: ModelAsked, reply: CachedReply) -> ModelCall:
        asked = self._cost_tracker.reserve(wanted, job.check)
        if reply.usage.output > asked.max_tokens:
            usage = msgspec.structs.replace(reply.usage, output=asked.max_tokens)
            reply = CachedReply([], "max_tokens", usage, reply.seconds)
        self._seconds_by_replayed_call[asked.call] = reply.seconds
        replied = self._cost_tracker.settle(asked, reply.content, reply.stop_reason, reply.usage)
        return ModelCall(asked, replied)


@dataclass
class _MatchedProposer:
    model: ModelProposer
    blind: bool
    name: str = ModelProposer.name
    traits: ProposerTraits = LLM_BASED

    def propose(self, request: ProposalRequest) -> Batch:
        if request.expansion == 0:  # A wide search would begin with a list of diagnoses.
            request = replace(request, style=Style.INDEPENDENT)
        elif self.blind:
            request = replace(request, style=Style.BLIND, tried=(), lessons=())
        return self.model.propose(request)


def matched(caller: CachingCaller, blind: bool, config: SearchConfig) -> SearchConfig:
    def match(proposer: Proposer) -> Proposer:
        if not isinstance(proposer, ModelProposer):
            return proposer
        proposer.session.caller = caller
        return _MatchedProposer(proposer, blind)

    return replace(config, proposers=list(map(match, config.proposers)))
