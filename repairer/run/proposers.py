"""Choosing the proposers from the settings and the keys at hand."""

import os

from repairer.llm.anthropic import has_credentials
from repairer.llm.budget import check_prices
from repairer.propose.autofix import AutofixFirst
from repairer.propose.history import HistoryProposer
from repairer.propose.model.proposer import ModelProposer
from repairer.propose.protocol import Proposer
from repairer.propose.templates.proposer import TemplateProposer
from repairer.run.run import Run
from repairer.search.strategies import STRATEGY_BY_NAME
from repairer.settings.model import ProposerName, Settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.verification.verifier import Verifier


def proposer_names(settings: Settings) -> tuple[ProposerName, ...]:
    """Raises Stop for a wish that cannot be met, before any test is run."""
    check_prices(settings)
    has_key = has_credentials(os.environ)
    if settings.reproduce:
        if not settings.issue:
            raise bad_input("--reproduce writes a test from a bug report; give one with --issue.")
        _check_model("--reproduce", settings, has_key)
    if STRATEGY_BY_NAME[settings.strategy](settings).needs_model:
        _check_model(f"--strategy {settings.strategy}", settings, has_key)
        return settings.proposer or ("model",)
    if settings.critics:
        _check_model("--critics", settings, has_key)
    if "model" in settings.proposer and not has_key and not settings.dry_run:
        message = (
            "--proposer model needs a key; set ANTHROPIC_API_KEY, or use --proposer templates."
        )
        raise Stop(StopReason.MODEL_UNAVAILABLE, message)
    return settings.proposer or (
        ("history", "templates", "model") if has_key else ("history", "templates")
    )


def _check_model(option: str, settings: Settings, has_key: bool) -> None:
    if settings.proposer and "model" not in settings.proposer:
        raise bad_input(f"{option} needs the model; add model to --proposer, or leave it out.")
    if not has_key and not settings.dry_run:
        message = f"{option} needs a model; set ANTHROPIC_API_KEY, or leave it out."
        raise Stop(StopReason.MODEL_UNAVAILABLE, message)


def make_proposers(run: Run, verifier: Verifier, names: tuple[ProposerName, ...]) -> list[Proposer]:
    proposers: list[Proposer] = []
    if "history" in names and verifier.changes:
        proposers.append(HistoryProposer(verifier.changes))
    if "templates" in names:
        templates = TemplateProposer(run.settings.seed)
        checked = bool(verifier.suite.commands.checks)
        proposers.append(AutofixFirst(templates, verifier.autofixed) if checked else templates)
    if "model" in names:
        proposers.append(model_proposer(run, verifier))
    return proposers


def model_proposer(run: Run, verifier: Verifier) -> ModelProposer:
    return ModelProposer(run.settings, run.recorder, verifier.code_runner, verifier.changes)
