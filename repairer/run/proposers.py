"""Choosing the proposers from the settings and the available credentials."""

from repairer.llm import missing_setup
from repairer.llm.budget import check_prices
from repairer.llm.client import ModelClient
from repairer.propose.autofix import AutofixFirst
from repairer.propose.history import HistoryProposer
from repairer.propose.model.proposer import ModelProposer
from repairer.propose.protocol import Proposer
from repairer.propose.templates.proposer import TemplateProposer
from repairer.record.log import Recorder
from repairer.search.strategies import STRATEGY_BY_NAME
from repairer.settings.model import ProposerName, Settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.verification.verifier import SandboxVerifier


def proposer_names(settings: Settings, only_named: bool = False) -> tuple[ProposerName, ...]:
    """Return the built-in proposers to use: those in the settings, or else all that are available.

    With `only_named` there is no such default. Raises Stop if an option needs the model and
    cannot have it, so that the user learns this before any test runs.
    """
    check_prices(settings)
    missing = missing_setup(settings)
    uses_default = not (settings.proposer or only_named)

    def require_model(option: str) -> None:
        if not uses_default and "model" not in settings.proposer:
            raise bad_input(f"{option} needs the model; add model to --proposer, or leave it out.")
        if missing and not settings.dry_run:
            message = f"{option} needs a model; {missing}, or leave it out."
            raise Stop(StopReason.MODEL_UNAVAILABLE, message)

    if uses_default and settings.provider != Settings().provider:
        require_model(f"--provider {settings.provider}")
    if settings.reproduce:
        if not settings.issue:
            raise bad_input("--reproduce writes a test from a bug report; give one with --issue.")
        require_model("--reproduce")
    if STRATEGY_BY_NAME[settings.strategy](settings).needs_model:
        require_model(f"--strategy {settings.strategy}")
        return settings.proposer or ("model",)
    if settings.critics:
        require_model("--critics")
    if "model" in settings.proposer and missing and not settings.dry_run:
        message = f"--proposer model needs a model; {missing}, or use --proposer templates."
        raise Stop(StopReason.MODEL_UNAVAILABLE, message)
    if not uses_default:
        return settings.proposer
    return ("history", "templates") if missing else ("history", "templates", "model")


def make_proposers(
    settings: Settings,
    recorder: Recorder,
    verifier: SandboxVerifier,
    names: tuple[ProposerName, ...],
    client: ModelClient | None = None,
) -> list[Proposer]:
    """Return the named proposers, the cheapest first."""
    proposers: list[Proposer] = []
    if "history" in names and verifier.changes:
        proposers.append(HistoryProposer(verifier.changes))
    if "templates" in names:
        templates = TemplateProposer(settings.seed)
        has_checks = verifier.has_checks
        proposers.append(AutofixFirst(templates, verifier.autofixed) if has_checks else templates)
    if "model" in names:
        proposers.append(model_proposer(settings, recorder, verifier, client))
    return proposers


def model_proposer(
    settings: Settings,
    recorder: Recorder,
    verifier: SandboxVerifier,
    client: ModelClient | None = None,
) -> ModelProposer:
    """Return the model's proposer, with a new client unless one is given."""
    client = client or ModelClient(settings, recorder)
    return ModelProposer(client, verifier.code_runner, verifier.changes)
