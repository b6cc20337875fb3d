"""Choosing the proposers from the settings and the available credentials."""

import os

from repairer.llm import missing_setup, model_names
from repairer.llm.budget import check_prices
from repairer.llm.client import ModelClient
from repairer.propose.agent.programs import agent_program
from repairer.propose.agent.proposer import AgentProposer
from repairer.propose.autofix import AutofixFirst
from repairer.propose.history import HistoryProposer
from repairer.propose.model.proposer import ModelProposer
from repairer.propose.protocol import Proposer
from repairer.propose.templates.proposer import TemplateProposer
from repairer.publish.remote import token_values
from repairer.record.log import Recorder
from repairer.run.run import secrets
from repairer.search.strategies import STRATEGY_BY_NAME
from repairer.settings.model import ProposerName, Settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.verification.verifier import SandboxVerifier


def proposer_names(settings: Settings, only_named: bool = False) -> tuple[ProposerName, ...]:
    """Return the built-in proposers to use: those in the settings, or else all that are available.

    With `only_named` there is no such default. A named agent takes the model's place in it.
    Raises Stop if an option needs a model or an agent and cannot have it, so that the user
    learns this before any test runs.
    """
    check_prices(settings)
    missing = missing_setup(settings)
    named = _named_proposers(settings, only_named)
    uses_default = not (named or only_named)

    def require_model(option: str) -> None:
        if not uses_default and "model" not in named:
            raise bad_input(f"{option} needs the model; add model to --proposer, or leave it out.")
        if missing and not settings.dry_run:
            message = f"{option} needs a model; {missing}, or leave it out."
            raise Stop(StopReason.MODEL_UNAVAILABLE, message)

    if settings.dry_run and "agent" not in named and not model_names(settings):
        raise bad_input(f"--provider {settings.provider} has no default model; pass --model.")
    if uses_default and settings.provider != Settings().provider:
        require_model(f"--provider {settings.provider}")
    if settings.reproduce:
        if not settings.issue:
            raise bad_input("--reproduce writes a test from a bug report; give one with --issue.")
        require_model("--reproduce")
    if STRATEGY_BY_NAME[settings.strategy](settings).needs_model:
        require_model(f"--strategy {settings.strategy}")
        return named or ("model",)
    if settings.critics:
        require_model("--critics")
    if "model" in named and missing and not settings.dry_run:
        message = f"--proposer model is not set up; {missing}, or use --proposer templates."
        raise Stop(StopReason.MODEL_UNAVAILABLE, message)
    if not uses_default:
        return named
    return ("history", "templates") if missing else ("history", "templates", "model")


def _named_proposers(settings: Settings, only_named: bool) -> tuple[ProposerName, ...]:
    """Return those that --proposer or naming an agent asks for. Raises Stop for a bad agent."""
    named = settings.proposer
    if not named and (settings.agent or settings.agent_cmd):
        named = ("agent",) if only_named else ("history", "templates", "agent")
    if "agent" in named:
        agent_program(settings)
    return named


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
        proposers.append(HistoryProposer(verifier.changes, verifier.guard.further_refusals))
    if "templates" in names:
        templates = TemplateProposer(settings.seed)
        has_checks = verifier.has_checks
        proposers.append(AutofixFirst(templates, verifier.autofixed) if has_checks else templates)
    client = client or ModelClient(settings, recorder)  # Its cost limit covers the agent too.
    if "model" in names:
        proposers.append(model_proposer(settings, recorder, verifier, client))
    if "agent" in names:
        proposers.append(agent_proposer(client, verifier))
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


def agent_proposer(client: ModelClient, verifier: SandboxVerifier) -> AgentProposer:
    """Return the agent's proposer. The agent gets no variable that holds a publishing token."""
    tokens = token_values(os.environ)
    environ = {
        name: value
        for name, value in os.environ.items()
        if not any(token in value for token in tokens)
    }
    return AgentProposer(
        client.settings,
        client.cost_tracker,
        verifier.snapshot,
        verifier.changes,
        environ,
        secrets(),
    )
