"""The work of `repairer fix`, for a new or a resumed run, and its closing message."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path

from repairer.llm import KEY_VARIABLE, import_sdk_in_background, model_names
from repairer.llm.client import STALL_EXPANSIONS, ModelClient
from repairer.locate.obstacles import Obstacle, ObstacleKind, find_obstacle
from repairer.patch.patch import Patch, PatchedFiles
from repairer.propose.agent.proposer import AgentProposer
from repairer.propose.custom import CustomProposer
from repairer.propose.model.intent import ask_intent
from repairer.propose.model.memory import use_memory
from repairer.propose.model.proposer import ModelProposer
from repairer.propose.model.reviewer import ModelReviewer
from repairer.propose.protocol import Findings, Proposer
from repairer.propose.templates.probability import probability
from repairer.record.events import ROOT
from repairer.record.evidence import ANSWER_SECONDS
from repairer.record.runs import PARTIAL_PATCH_NAME, PATCH_NAME, PROMPT_NAME
from repairer.record.state import Node, RunState
from repairer.run.earlier_environments import try_earlier_versions
from repairer.run.meant_change import advising_on_kept_change, keeping_change, may_revert
from repairer.run.proposers import agent_proposer, make_proposers, model_proposer, proposer_names
from repairer.run.reproduce import freeze_test, frozen_test, write_test
from repairer.run.run import Run
from repairer.run.sandbox import require_built_extensions
from repairer.run.setup import announce_baseline, check_environment, open_verifier, snapshot_of
from repairer.run.triage import stop_without_targets
from repairer.run.update_tests import (
    check_options,
    deliver,
    needs_search,
    revert_or_update,
    reverts_changed_result,
    update_command,
    update_tests,
    write_partial_patch,
)
from repairer.run.upgrade_advice import (
    advising_on_upgrades,
    with_upgrade_advice,
)
from repairer.run.upgrades import (
    migrate_with_tests,
    unportable_failures,
    upgrade_proposer,
    with_upgrade_proposer,
)
from repairer.search.clues import ProbabilityFilter
from repairer.search.scheduler import Scheduler, SearchConfig
from repairer.search.stopping import PLATEAU, DeadEnd
from repairer.search.strategies import STRATEGY_BY_NAME
from repairer.search.tree import Tree
from repairer.settings.model import ProposerName, Settings
from repairer.stops import Stop, StopReason, accepted
from repairer.text import count, some_of
from repairer.verification.verifier import SandboxVerifier
from repairer.workspace.snapshot import Snapshot
from repairer.workspace.store import write_atomically

# Lets the benchmark change the search's configuration for each method that it compares.
Adjust = Callable[[SearchConfig], SearchConfig]

# The search ran and found nothing. These stops advise more time or a model, which may not help.
_EXHAUSTED = (
    StopReason.TIME_BUDGET,
    StopReason.CANDIDATE_BUDGET,
    StopReason.DEPTH_LIMIT,
    StopReason.FRONTIER_EMPTY,
    StopReason.NO_IMPROVEMENT,
    StopReason.REPEATED_STATES,
)


def fix(
    run: Run,
    adjust: Adjust | None = None,
    custom: Sequence[Proposer] = (),
    client: ModelClient | None = None,
) -> Stop:
    """Measure the baseline and search for a patch.

    `custom` holds a caller's own proposers. `client` replaces the search's default model client.
    """
    settings = run.settings
    snapshot = snapshot_of(run)
    # A resumed run lacks its custom proposer, and must not call the model in its place.
    only_named = bool(custom or run.state.expansions_by(CustomProposer.name))
    names = proposer_names(settings, only_named)
    check_options(settings)
    client = client or ModelClient(settings, run.recorder)
    calls_model = "model" in names and not settings.dry_run
    # Any sooner, the import would compete for the interpreter with starting the sandboxes.
    sdk_import = cache(partial(import_sdk_in_background, settings)) if calls_model else None
    verifier = _prepare(run, snapshot, before_baseline=sdk_import)
    updates_tests = _must_update_tests(run, verifier)
    if updates_tests and (migration := migrate_with_tests(run, verifier)):
        if not migration.failures:
            announce_baseline(run.recorder, verifier.baseline)
            verifier = verifier.allowing_edits(migration.patch.paths)
            with advising_on_upgrades(run, verifier):
                return search(run, verifier, [upgrade_proposer(run, verifier)], adjust)
        try_earlier_versions(run, verifier)  # Now, so that its bounds hold without any patch.
        verifier = _with_test_changes(run, verifier, migration.patch)
    if updates_tests:
        update = update_tests(run, verifier, client if "model" in names else None)
        if not needs_search(update, verifier):
            announce_baseline(run.recorder, verifier.baseline)
            return with_upgrade_advice(deliver(run, verifier, update), run, verifier)
        if update.patch:
            verifier = _with_test_changes(run, verifier, update.patch)
    announce_baseline(run.recorder, verifier.baseline)
    baseline = verifier.baseline
    if not baseline.targets:
        return stop_without_targets(run.state) or _already_passing(settings, verifier)
    with advising_on_upgrades(run, verifier):
        check_environment(settings, run.state, verifier, unportable_failures(run, verifier))
    if not (settings.proposer or only_named or "model" in names or "agent" in names):
        run.note(
            "Searching with reverts and repair templates. "
            f"No {KEY_VARIABLE} is set, so no model is asked."
        )
    if settings.dry_run:
        return _plan(run, verifier, names)

    keeps_change = settings.update_tests and bool(verifier.changes) and not may_revert(verifier)
    if keeps_change:
        verifier = keeping_change(verifier)
    proposers = make_proposers(settings, run.recorder, verifier, names, client)
    if "templates" in names:
        proposers = with_upgrade_proposer(proposers, run, verifier)
    if sdk_import:  # Templates would compete with it for the interpreter, and delay the model.
        sdk_import().join()
    advising = advising_on_kept_change(verifier) if keeps_change else nullcontext()
    with advising_on_upgrades(run, verifier), advising:
        return search(run, verifier, [*proposers, *custom], adjust)


def _with_test_changes(run: Run, verifier: SandboxVerifier, patch: Patch) -> SandboxVerifier:
    """Return a new verifier whose baseline has the patch too. A resumed run keeps it."""
    contents = patch.contents(verifier.project.files)
    patch = PatchedFiles(verifier.snapshot, verifier.test_changes).edited(contents)
    freeze_test(run.directory, patch)
    verifier.close()
    return open_verifier(run, verifier.snapshot, patch)


def _prepare(
    run: Run, snapshot: Snapshot, before_baseline: Callable[[], object] | None
) -> SandboxVerifier:
    """Return the verifier, after writing a test from the bug report if --reproduce needs one."""
    reproduction = frozen_test(run.directory)
    verifier = open_verifier(run, snapshot, reproduction, before_baseline=before_baseline)
    if run.settings.reproduce and not reproduction and run.state.baseline is None:
        if verifier.baseline.targets:
            run.note("Some tests fail already, so they are the targets and none is written.")
        else:
            reproduction = write_test(run, verifier)
            verifier.close()
            verifier = open_verifier(run, snapshot, reproduction)
    return verifier


def _must_update_tests(run: Run, verifier: SandboxVerifier) -> bool:
    """Return whether --update-tests has work to do. A resumed run may have done it already."""
    if not run.settings.update_tests or run.settings.dry_run:
        return False
    return bool(verifier.baseline.targets) and not (verifier.test_changes or run.state.expansions)


def search(
    run: Run, verifier: SandboxVerifier, proposers: list[Proposer], adjust: Adjust | None = None
) -> Stop:
    """Search with these proposers, and write the patch file. Raises Stop if there is no patch."""
    settings = run.settings
    model = next((each for each in proposers if isinstance(each, ModelProposer)), None)
    if model and settings.memory:
        use_memory(run.recorder, run.directory.parent)
    config = SearchConfig(
        proposers=proposers,
        strategy=STRATEGY_BY_NAME[settings.strategy](settings),
        clock=lambda: run.recorder.seconds,
        describe_dead_end=partial(describe_dead_end, run.state),
        plateau=PLATEAU + STALL_EXPANSIONS * len(model_names(settings)[1:]),
        reviewer=ModelReviewer(model.session, verifier.code_runner) if model else None,
        critics=settings.critics,
        probability_filter=ProbabilityFilter(
            partial(_probability, run, verifier), settings.min_probability
        ),
        answer_seconds=ANSWER_SECONDS if run.can_ask else 0,
    )
    config = adjust(config) if adjust else config
    if all(each.traits.screened for each in config.proposers):  # Else another's patch goes first.
        verifier.prepare_for_screening(run.cancel)
    keep_partial_patch = partial(_keep_partial_patch, run.state, run.directory, verifier)
    run.cleanups.append(keep_partial_patch)
    scheduler = Scheduler(run.recorder, verifier, config, run.job_queue, run.cancel)
    try:
        node = scheduler.run()
    except Stop as stop:
        if stop.reason is StopReason.TEST_OUTDATED and not settings.update_tests:
            run.cleanups.remove(keep_partial_patch)  # No patch to the code is a step forward.
            (run.directory / PARTIAL_PATCH_NAME).unlink(missing_ok=True)
            advice = f"To update the tests, run `{update_command(run.project)}`."
            raise Stop(stop.reason, f"{stop.message} {advice}") from stop
        if is_exhausted(stop) and run.state.clues:
            raise _only_clues(run.state) from stop
        if is_exhausted(stop):
            findings = scheduler.tree.examine(run.state.nodes[ROOT], run.cancel)
            raise with_obstacle(stop, findings, verifier, run.settings) from stop
        raise
    write_atomically(run.directory / PATCH_NAME, verifier.patch_file(node.patch))
    if settings.update_tests or not reverts_changed_result(node.patch, verifier):
        return accepted(run.id)
    intent = None
    if model:
        root = scheduler.tree.examine(run.state.nodes[ROOT], run.cancel)
        intent = ask_intent(model.session, root, run.cancel)
    change = " and ".join(verifier.undone_changes(node.patch))
    return revert_or_update(run.id, change, run.project, intent)


def _probability(run: Run, verifier: SandboxVerifier, node: Node) -> float | None:
    """Return the chance that a template's patch is right. After an upgrade, it only hides that."""
    learned = probability(node, run.state)
    if learned is not None and node.passing:
        try_earlier_versions(run, verifier)
    tried = run.state.earlier_versions
    return 0.0 if learned is not None and tried and tried.found_upgrade else learned


def _only_clues(state: RunState) -> Stop:
    clue = state.clues[0]
    message = (
        f"A change at {clue.proposed.location} makes the tests pass, but is unlikely to be right; "
        f"look there, {_stronger_proposer(state)}, or get that patch with "
        "`repairer resume --min-probability 0`."
    )
    return Stop(StopReason.IMPLAUSIBLE_ONLY, message)


def _stronger_proposer(state: RunState) -> str:
    """Return the remedy for a search whose templates have nothing more."""
    if state.calls:
        return "describe the bug with --issue"
    return f"set {KEY_VARIABLE} to let a model try, or pass --agent"


def _already_passing(settings: Settings, verifier: SandboxVerifier) -> Stop:
    require_built_extensions(verifier.project, verifier.baseline.reports.values())
    passing = count(len(verifier.baseline.passing), "test")
    what = "The targets pass" if settings.target else f"Nothing fails in {passing}"
    advice = "there is nothing to repair"
    if settings.issue:
        advice = (
            "no test shows the reported bug, so add one, or pass --reproduce to have one written"
        )
    return Stop(StopReason.ALREADY_PASSING, f"{what}; {advice}.")


def _plan(run: Run, verifier: SandboxVerifier, names: tuple[ProposerName, ...]) -> Stop:
    """Write the first prompt and note the plan, for --dry-run."""
    settings = run.settings
    findings = Tree(run.recorder, verifier).examine(run.state.nodes[ROOT], run.cancel)
    if "agent" in names:
        client = ModelClient(settings, run.recorder)
        prompt = agent_proposer(client, verifier).first_prompt(findings)
    else:
        prompt = model_proposer(settings, run.recorder, verifier).first_prompt(findings)
    write_atomically(run.directory / PROMPT_NAME, prompt.encode(errors="replace"))
    spending = ""
    if "model" in names:
        spending = f", ${settings.max_cost:g} on {' then '.join(model_names(settings))}"
    run.note(
        f"Plan: {settings.strategy} search with {', '.join(names) or 'your proposer'}, for at most "
        f"{settings.max_seconds:g} s, {count(settings.max_candidates, 'candidate')}{spending}."
    )
    return Stop(StopReason.DRY_RUN, "Nothing was spent; run again without --dry-run to search.")


def _keep_partial_patch(state: RunState, directory: Path, verifier: SandboxVerifier) -> None:
    """Write the best patch so far, if it fixes some targets and breaks nothing."""
    best, path = state.best, directory / PARTIAL_PATCH_NAME
    path.unlink(missing_ok=True)
    if best is None or best.score is None or best.accepted or state.clues:
        return
    if best.score.fixed and not best.score.regressions:
        fixed = f"{best.score.fixed} of {count(len(state.targets), 'failing test')}"
        header = f"NOT VERIFIED: this patch fixes {fixed}, and has not passed the whole suite.\n\n"
        write_atomically(path, header.encode() + verifier.patch_file(best.patch))
    elif state.settings.get("update_tests") and verifier.test_changes:
        write_partial_patch(verifier.test_changes, verifier, directory)


def describe_dead_end(state: RunState, dead_end: DeadEnd) -> Stop:
    """Return the stop for a proposer or a search with nothing more to try, with a remedy."""
    reason = dead_end.reason
    has_custom = bool(state.expansions_by(CustomProposer.name))
    if dead_end.proposer == CustomProposer.name or (dead_end.proposer is None and has_custom):
        if reason is StopReason.MODEL_UNAVAILABLE:  # A function that yields nothing has not failed.
            reason = StopReason.FRONTIER_EMPTY
        return Stop(reason, "Your proposer has no further candidate that helps; see the critique.")
    if dead_end.proposer == AgentProposer.name:
        if dead_end.failure:
            message = (
                f"The agent gave no patch ({dead_end.failure}); check that it works by itself."
            )
        else:
            message = (
                f"{dead_end.attempts} runs of the agent in a row brought no improvement; "
                "describe the bug with --issue."
            )
        return Stop(reason, message)
    match reason:
        case StopReason.NO_IMPROVEMENT:
            message = (
                f"{dead_end.attempts} attempts in a row brought no improvement; "
                "describe the bug with --issue, or try a stronger --model."
            )
        case StopReason.REPEATED_STATES:
            message = (
                "The model proposes only code that was tried before; tell it more with --issue."
            )
        case StopReason.PARSER_FAILURES:
            message = f"The model gave no patch ({dead_end.failure}); tell it more with --issue."
        case StopReason.MODEL_UNAVAILABLE:
            message = f"The model's calls fail ({dead_end.failure}); try again later."
        case _:
            message = (
                f"Every likely candidate was tried and none passed; {_stronger_proposer(state)}."
            )
    return Stop(reason, message)


def is_exhausted(stop: Stop) -> bool:
    """Return whether the search ended for lack of budget or of candidates."""
    return stop.reason in _EXHAUSTED


def with_obstacle(
    stop: Stop, findings: Findings, verifier: SandboxVerifier, settings: Settings
) -> Stop:
    """Return the stop with the specific obstacle, if one is found, in place of general advice."""
    obstacle = find_obstacle(findings.evidence, findings.suspects, verifier.guard)
    cause = _unset_variable(verifier) or _protected_change(verifier) or _describe(obstacle)
    message = f"No patch passed. {cause}" if cause else stop.message
    if settings.test_cmd and not settings.junit_xml:
        message += (
            " The test command gives only an exit status, so one unrelated failure rejects every "
            "patch; pass --junit-xml."
        )
    return Stop(stop.reason, message)


def _unset_variable(verifier: SandboxVerifier) -> str | None:
    name_by_test = verifier.baseline.unset_variable_by_target
    if not name_by_test:
        return None
    test, name = next(iter(name_by_test.items()))
    return f"{test} reads the variable {name}, which is not set; export it, and pass --env {name}."


def _protected_change(verifier: SandboxVerifier) -> str | None:
    """Describe a breaking change that touched only files which a patch may not change."""
    change = next((change for change in verifier.changes if change.broke_tests), None)
    if change is None or any(map(verifier.guard.editable, change.after)):
        return None
    edited = [path for path, data in change.before.items() if data is not None]
    others = [path for path in edited if not verifier.guard.is_test_code(path)]
    reason = next(filter(None, map(verifier.guard.why_protected, others)), None)
    if reason is None:
        return None  # A new or stricter test may show a fault in code that the change left alone.
    return f"The tests began to fail with {change.label}, which changed {some_of(edited)}. {reason}"


def _describe(obstacle: Obstacle | None) -> str | None:
    if obstacle is None:
        return None
    match obstacle.kind:
        case ObstacleKind.PROTECTED_FILE:
            return f"The fault is likeliest in a file that is protected. {obstacle.reason}"
        case ObstacleKind.RAISED_IN_TESTS:
            return (
                f"The failures are raised in test code ({obstacle.path}), not by the code under "
                "test; correct the test, which a patch may not change."
            )
        case ObstacleKind.UNPARSED_FILE:
            return (
                f"The fault is likeliest in {obstacle.path}, which cannot be parsed; run repairer "
                f"on the project's version of Python, or set {KEY_VARIABLE} to let a model try."
            )
        case ObstacleKind.NO_SUSPECTS:
            return (
                "The failing tests run no Python code that a patch may change, so there is no "
                "suspect. Check that they import this copy of the project; for a fault in other "
                "code, describe it to a model with --issue."
            )
