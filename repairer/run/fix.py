"""`repairer fix`, and its resumption."""

from repairer.record.events import ROOT
from repairer.record.runs import PARTIAL_PATCH_NAME, PATCH_NAME, PROMPT_NAME
from repairer.run.lifecycle import Run
from repairer.run.prepare import check_environment, prepare_verifier, snapshot_of
from repairer.run.proposers import make_proposers, model_proposer, proposer_names
from repairer.search.engine import Engine
from repairer.search.policies.best_first import BestFirst
from repairer.search.repair import repair
from repairer.search.stalls import PLATEAU
from repairer.search.tree import Tree
from repairer.settings.model import ProposerName
from repairer.stops import Stop, StopReason
from repairer.text import count
from repairer.verify.verifier import Verifier, flaky_only
from repairer.workspace.store import write_whole


def fix(run: Run) -> Stop:
    settings = run.settings
    snapshot = snapshot_of(run)
    names = proposer_names(settings)
    if not settings.proposer and "model" not in names:
        run.note(
            "No ANTHROPIC_API_KEY is set, so only the keyless proposers run: history and templates."
        )
    verifier = prepare_verifier(run, snapshot)
    baseline = verifier.baseline
    if not baseline.targets:
        return flaky_only(baseline.flaky) if baseline.flaky else _already_passing(run, verifier)
    check_environment(run, verifier, [baseline.reports[test] for test in baseline.targets])
    if settings.dry_run:
        return _plan(run, verifier, names)

    proposers = make_proposers(run, verifier, names)
    plateau = PLATEAU * len(settings.model)
    engine = Engine(run.recorder, verifier, proposers, BestFirst(), plateau, run.inbox, run.cancel)
    run.cleanups.append(lambda: _keep_partial_patch(run, verifier))
    node = repair(engine)
    write_whole(run.folder / PATCH_NAME, verifier.patch_file(node.patch))
    return Stop(
        StopReason.ACCEPTED,
        f"The patch is verified; apply it with `repairer apply {run.folder.name}`.",
    )


def _already_passing(run: Run, verifier: Verifier) -> Stop:
    passing = count(len(verifier.baseline.passing), "test")
    what = "The targets pass" if run.settings.target else f"Nothing fails in {passing}"
    advice = "add a test that shows the bug" if run.settings.issue else "there is nothing to repair"
    return Stop(StopReason.ALREADY_PASSING, f"{what}; {advice}.")


def _plan(run: Run, verifier: Verifier, names: tuple[ProposerName, ...]) -> Stop:
    settings = run.settings
    findings = Tree(run.recorder, verifier).examine(run.state.nodes[ROOT], run.cancel)
    prompt = model_proposer(run, verifier).first_prompt(findings)
    write_whole(run.folder / PROMPT_NAME, prompt.encode(errors="replace"))
    spending = f", ${settings.max_cost:g} on {' then '.join(settings.model)}" * ("model" in names)
    run.note(
        f"Plan: {settings.strategy} search with {', '.join(names)}, for at most "
        f"{settings.max_seconds:g} s, {count(settings.max_candidates, 'candidate')}{spending}."
    )
    return Stop(StopReason.DRY_RUN, "Nothing was spent; run again without --dry-run to search.")


def _keep_partial_patch(run: Run, verifier: Verifier) -> None:
    best, path = run.state.best, run.folder / PARTIAL_PATCH_NAME
    path.unlink(missing_ok=True)
    if (
        best
        and best.score
        and best.score.fixed
        and not best.score.regressions
        and not best.accepted
    ):
        fixed = f"{best.score.fixed} of {count(len(run.state.targets), 'failing test')}"
        header = f"NOT VERIFIED: this patch fixes {fixed}, and has not passed the whole suite.\n\n"
        write_whole(path, header.encode() + verifier.patch_file(best.patch))
