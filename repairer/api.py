"""The library's `fix`, `verify` and `apply`, and the session that they share with the commands."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import msgspec
from msgspec.structs import replace

from repairer.files import absolute
from repairer.propose.custom import CustomProposer, ProposerFunction
from repairer.propose.protocol import Proposer
from repairer.publish.finished import load_finished
from repairer.publish.options import Publishing
from repairer.record.events import Event, Noted, Result
from repairer.record.log import load_state
from repairer.record.runs import PATCH_NAME, find_record, runs_dir_of, summarise
from repairer.record.state import RunState
from repairer.run import verify as verify_run
from repairer.run.given_patch import read_patch_file
from repairer.run.publish import on_right_commit, publish, record_result
from repairer.run.run import CancelSignal, Command, CommandFunction, Run, apply_run
from repairer.settings.load import load_settings, resumed_settings, with_files_read
from repairer.settings.model import (
    AgentName,
    Effort,
    ProposerName,
    ProviderName,
    SandboxName,
    Settings,
    StrategyName,
)
from repairer.stops import Stop, StopReason, bad_input
from repairer.workspace.changes import CommitRange, WorkingTree

StrPath = str | os.PathLike[str]
EventHandler = Callable[[dict[str, Any]], object]
_ProposerChoice = ProposerName | ProposerFunction

# A run that ended in one of these has nothing left to resume.
_FINAL_REASONS = (
    StopReason.ACCEPTED,
    StopReason.ALREADY_PASSING,
    StopReason.REJECTED,
    StopReason.PUBLISH_FAILED,
)


class VerifyOptions(TypedDict, total=False):
    """The options of `repairer verify`. A test keeps these in step with the command line."""

    test_args: Sequence[str]
    target: Sequence[str]
    require_all: bool
    test_timeout: float
    test_cmd: str | None
    junit_xml: StrPath | None
    check: Sequence[str]
    format_cmd: str | None
    build_cmd: str | None
    reset_cmd: str | None
    sandbox: SandboxName | Sequence[SandboxName]
    python: StrPath | None
    image: str | None
    sandbox_memory: int
    sandbox_disk: int
    jobs: int | None
    network: str | None
    env: Sequence[str]
    mount: Sequence[StrPath]
    build_env: bool
    extra: Sequence[str]
    apt: Sequence[str]
    setup_cmd: Sequence[str]
    base_image: str | None
    allow_edit: Sequence[str]
    protect: Sequence[str]
    update_tests: bool
    since: str | None
    runs_dir: StrPath | None
    apply: bool
    committed: bool
    push: bool
    pr: bool
    comment: bool
    push_to_head: bool
    remote: str
    base: str | None


class FixOptions(VerifyOptions, total=False):
    """The options of `repairer fix`, other than `proposer`."""

    agent: AgentName | None
    agent_cmd: str | None
    strategy: StrategyName
    beam_width: int
    branching: int | None
    votes: int
    min_delta: float
    seed: int
    max_seconds: float
    max_candidates: int
    max_depth: int
    min_probability: float
    model: Sequence[str]
    provider: ProviderName
    effort: Effort | None
    issue: StrPath | None
    instructions: StrPath | None
    reproduce: bool
    critics: bool
    memory: bool
    max_cost: float
    price: Sequence[str]
    max_tokens: int
    dry_run: bool


def fix(
    path: StrPath = ".",
    *,
    proposer: _ProposerChoice | Sequence[_ProposerChoice] | None = None,
    on_event: EventHandler | None = None,
    cancel: CancelSignal | None = None,
    **options: Unpack[FixOptions],
) -> Result:
    """Search for a patch that makes the failing tests in `path` pass.

    `options` are those of `repairer fix`, with underscores. Nothing in `path` changes unless
    `apply` is true. `proposer` holds names of built-in proposers, your own function, or both.

    `on_event` is given each event as a dictionary, as it stands in `events.jsonl`. It is called
    on the run's threads, one event at a time, and the run waits for it. Setting `cancel`, such as
    a `threading.Event`, ends the run with the stop reason `interrupted`.

    Every outcome is a `Result`, bad input included. Only `KeyboardInterrupt` and an exception
    from one of your functions are raised, after the sandboxes are closed.
    """
    choices = list(proposer) if isinstance(proposer, list | tuple) else [proposer]
    custom = [CustomProposer(choice) for choice in choices if callable(choice)]
    names = [choice for choice in choices if choice is not None and not callable(choice)]
    session = LibrarySession(on_event, cancel)
    # With a function, even an empty list of names overrides REPAIRER_PROPOSER.
    result = session.fix(path, {**options, "proposer": names if names or custom else None}, custom)
    session.raise_pending(result)
    for each in custom:
        if each.error:
            raise each.error
    return result


def verify(
    patch: str | bytes | os.PathLike[str] | WorkingTree | CommitRange | None = None,
    path: StrPath = ".",
    *,
    on_event: EventHandler | None = None,
    cancel: CancelSignal | None = None,
    **options: Unpack[VerifyOptions],
) -> Result:
    """Verify a change against the tests in `path`.

    `patch` is a unified diff as text or bytes, a `Path` to a file that holds one, or a range of
    commits such as `"main..HEAD"`. Without it, the working tree is compared with HEAD or `since`.
    The other arguments, the result and the exceptions are as for `fix`.
    """
    session = LibrarySession(on_event, cancel)
    result = session.verify(partial(_subject_of, patch), path, options)
    session.raise_pending(result)
    return result


def apply(
    run: Result | StrPath,
    *,
    to: StrPath | None = None,
    runs_dir: StrPath | None = None,
    on_event: EventHandler | None = None,
    cancel: CancelSignal | None = None,
) -> Result:
    """Apply a run's verified patch, wholly or not at all.

    `run` is a result of `fix` or `verify`, a run's id or its directory. `to` is another checkout
    to patch, in place of the run's own. The stop reason is `accepted` if the patch was applied,
    and then `on_event` is given one `noted` event. `cancel` is checked before anything is written.
    """
    try:
        record = _record_of(run, runs_dir)
        if cancel and cancel.is_set():
            raise _cancelled("applied")
        message = apply_run(record, absolute(to) if to else None)
    except Stop as stop:
        return _result_of(stop)
    if on_event:
        on_event(_as_dict(Noted(message)))
    directory = record.parent
    stored = summarise(directory).result or Result(stop_reason=StopReason.ACCEPTED, message="")
    return replace(
        stored,
        run_id=directory.name,
        stop_reason=StopReason.ACCEPTED,
        message=message,
        patch_file=str(directory / PATCH_NAME),
        record=str(record),
    )


@dataclass(frozen=True)
class Delivery:
    """The options that are not settings: no record stores them, and no repository sets them."""

    apply: bool = False
    committed: bool = False
    publishing: Publishing = field(default_factory=Publishing)

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> Self:
        """Remove these options from `options`, and return them."""
        for name in ("apply", "committed", "push", "pr", "comment", "push_to_head"):
            if not isinstance(options.get(name), bool | None):  # "no" must not count as true.
                raise bad_input(f"{name} is {options[name]!r}, but must be True or False.")
        return cls(
            apply=bool(options.pop("apply", False)),
            committed=bool(options.pop("committed", False)),
            publishing=Publishing.take_from(options),
        )

    def require_no_patch(self) -> None:
        """Raise Stop if an option needs a patch, which a change that is already made lacks."""
        if self.apply or self.publishing:
            raise bad_input(
                "The change is already made, so there is no patch to apply or publish; "
                "leave that option out, or name a patch file."
            )


class Step(Enum):
    """What a session is doing, which decides how it can be interrupted."""

    PREPARING = auto()
    RUNNING = auto()
    PUBLISHING = auto()
    FINISHING = auto()


class Session:
    """One `fix`, `verify` or `resume`: the settings, the run, then publishing and applying.

    The library and the command line each subclass it, to say how a run is watched. A batch's
    worker opens its own run, and calls `complete`.
    """

    # In a pull request's CI job, work on its head even if nothing is to be published.
    follows_pull_requests = True

    def __init__(self) -> None:
        self.state = RunState()  # Empty until there is a run.
        self.step = Step.PREPARING
        self.verified = False  # Whether the run verified a patch, even if publishing then failed.
        self._run: Run | None = None
        self._in_place = False  # Whether the checkout itself is the change to verify.

    def fix(
        self, path: StrPath, options: Mapping[str, Any], custom: Sequence[CustomProposer] = ()
    ) -> Result:
        """Search for a patch. `custom` holds the caller's own proposer, if there is one."""

        def make_work(settings: Settings, delivery: Delivery) -> CommandFunction:
            if len(custom) > 1 or (custom and "model" in settings.proposer):
                raise bad_input(
                    "A proposer function takes the model's place; pass only one of them."
                )
            return partial(_fix, custom=custom)

        return self._start("fix", absolute(path), options, make_work)

    def verify(
        self, read: Callable[[], verify_run.Subject], path: StrPath, options: Mapping[str, Any]
    ) -> Result:
        """Verify a change, which is read once the options are known to be valid."""

        def make_work(settings: Settings, delivery: Delivery) -> CommandFunction:
            subject = read()
            self._in_place = isinstance(subject, WorkingTree)
            if not isinstance(subject, bytes):
                delivery.require_no_patch()
            return partial(verify_run.verify, subject=subject)

        return self._start("verify", absolute(path), options, make_work)

    def resume(self, record: Path, options: Mapping[str, Any]) -> Result:
        """Continue a run. One that has its answer is only published or applied, if asked."""
        flags = dict(options)
        try:
            delivery, state = Delivery.take_from(flags), load_state(record)
            settings = resumed_settings(state.settings, flags)
            if state.change:
                delivery.require_no_patch()
            if state.result and state.result.stop_reason in _FINAL_REASONS:
                delivers = delivery.publishing or delivery.apply
                result = load_finished(record).result if delivers else state.result
                self.state = state
                return self._deliver(result, settings, delivery)
            if state.phase is None:
                raise bad_input(f"Run {record.parent.name} never began; start a new one.")
            run = Run.reopen(record, replace(with_files_read(settings), dry_run=False))
        except Stop as stop:
            return _result_of(stop)
        return self.complete(run, _fix if run.command == "fix" else verify_run.verify, delivery)

    def complete(self, run: Run, work: CommandFunction, delivery: Delivery) -> Result:
        """Execute a run that is already open, then publish and apply its patch as asked."""
        self._run = run
        self.state = run.state
        self.step = Step.RUNNING
        if self.follows_pull_requests or delivery.publishing or delivery.committed:
            work = on_right_commit(work, delivery.publishing, delivery.committed, self._in_place)
        result = self.execute(run, work)
        self.verified = bool(result.patch_file)
        return self._deliver(result, run.settings, delivery)

    def interrupt(self) -> None:
        """Interrupt the current step. This is for a signal handler, on the main thread."""
        if self._run and self.step is Step.RUNNING:
            self._run.interrupt()
        elif self.step is not Step.FINISHING:  # An apply sees the signal itself, and undoes itself.
            self.step = Step.FINISHING  # A second signal must not cut the clean-up short.
            raise KeyboardInterrupt

    def execute(self, run: Run, work: CommandFunction) -> Result:
        """Execute the run, or the second one with which publishing verifies on the commit."""
        return run.execute(work)

    def refuse(
        self, command: Command, path: Path, options: Mapping[str, Any], stop: Stop
    ) -> Result:
        """Return the result for input that is too bad to start a run."""
        return _result_of(stop)

    def is_cancelled(self) -> bool:
        """Whether the caller no longer wants the patch to be published or applied."""
        return False

    def _start(
        self,
        command: Command,
        path: Path,
        options: Mapping[str, Any],
        make_work: Callable[[Settings, Delivery], CommandFunction],
    ) -> Result:
        flags = {name: _paths_as_text(value) for name, value in options.items()}
        try:
            delivery = Delivery.take_from(flags)
            settings = with_files_read(load_settings(flags, path, os.environ))
            work = make_work(settings, delivery)
        except Stop as stop:
            return self.refuse(command, path, options, stop)
        try:
            run = Run.create(command, path, settings)
        except Stop as stop:
            return _result_of(stop)
        return self.complete(run, work, delivery)

    def _deliver(self, result: Result, settings: Settings, delivery: Delivery) -> Result:
        assert result.record and self.state.started
        record, checkout = Path(result.record), Path(self.state.started.path)
        if delivery.publishing and self.state.baseline and not self.is_cancelled():
            self.step = Step.PUBLISHING
            finished = load_finished(record)
            result = publish(finished, checkout, delivery.publishing, settings, self.execute)
            self.step = Step.FINISHING
            if result.stop_reason is not StopReason.INTERRUPTED:  # The run stays accepted.
                record_result(result)
        elif delivery.publishing and result.patch_file:
            result = _undelivered(result, _cancelled("published"))
        self.step = Step.FINISHING
        if delivery.apply and result.patch_file:
            return self._apply(result, record)
        return result

    def _apply(self, result: Result, record: Path) -> Result:
        if self.is_cancelled():
            return _undelivered(result, _cancelled("applied"))
        try:
            applied = apply_run(record)
        except Stop as stop:
            return _undelivered(result, stop)
        advice = result.message if result.url else "Review it, then commit it."
        return replace(result, message=f"{applied} {advice}")


class LibrarySession(Session):
    """A session that reports to `on_event`, obeys `cancel`, and prints nothing."""

    follows_pull_requests = False

    def __init__(self, on_event: EventHandler | None, cancel: CancelSignal | None) -> None:
        super().__init__()
        self._on_event, self._cancel = on_event, cancel
        self._error: BaseException | None = None

    def execute(self, run: Run, work: CommandFunction) -> Result:
        if self._on_event:
            assert run.state.started
            self._notify(self._on_event, run, run.state.started)
            run.recorder.listeners.append(partial(self._notify, self._on_event, run))
        result = run.execute(work, self._cancel)
        if run.interrupted and not self.is_cancelled():
            self._error = KeyboardInterrupt()
        return result

    def is_cancelled(self) -> bool:
        return self._error is not None or bool(self._cancel and self._cancel.is_set())

    def raise_pending(self, result: Result) -> None:
        """Raise the exception that was held back while the run cleaned up, if there is one."""
        if self._error:
            raise self._error
        if result.stop_reason is StopReason.INTERRUPTED and not self.is_cancelled():
            raise KeyboardInterrupt

    def _notify(self, on_event: EventHandler, run: Run, event: Event) -> None:
        if self._error:
            return
        try:
            on_event(_as_dict(run.recorder.redact(event)))
        except BaseException as error:
            self._error = error
            run.interrupt()


def _as_dict(event: Event) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(event), type=dict[str, Any])


def _paths_as_text(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_paths_as_text(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _fix(run: Run, custom: Sequence[Proposer] = ()) -> Stop:
    from repairer.run.fix import fix  # The proposers are slow to import, and `verify` needs none.

    return fix(run, custom=custom)


def _subject_of(patch: object) -> verify_run.Subject:
    if patch is None:
        return WorkingTree()
    if isinstance(patch, bytes | WorkingTree | CommitRange):
        return patch
    if isinstance(patch, str):
        return CommitRange.parse(patch) or patch.encode(errors="surrogateescape")
    if isinstance(patch, os.PathLike):
        return read_patch_file(os.path.abspath(patch))
    raise bad_input(f"The patch is a {type(patch).__name__}; pass text, bytes or a Path.")


def _record_of(run: Result | StrPath, runs_dir: StrPath | None) -> Path:
    name = run.record if isinstance(run, Result) else os.fspath(run)
    if not name:
        raise bad_input("There is no run to apply; pass its result, id or directory.")
    directory = os.fspath(runs_dir) if runs_dir else os.environ.get("REPAIRER_RUNS_DIR")
    return find_record(name, runs_dir_of(directory))


def _result_of(stop: Stop) -> Result:
    return Result(stop_reason=stop.reason, message=stop.message)


def _cancelled(outcome: str) -> Stop:
    return Stop(StopReason.INTERRUPTED, f"The call was cancelled, so nothing was {outcome}.")


def _undelivered(result: Result, stop: Stop) -> Result:
    message = f"{stop.message} The verified patch is in {result.patch_file}."
    return replace(
        result, stop_reason=stop.reason, message=message, patch_file=None, confidence=None
    )
