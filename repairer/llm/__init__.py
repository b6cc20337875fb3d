"""Calls to a language model. The rest of the program reaches the provider through these names."""

from repairer.llm.anthropic import (
    DEFAULT_MODEL,
    KEY_VARIABLE,
    AnthropicModel,
    has_credentials,
    secret_values,
)
from repairer.llm.protocol import Model
from repairer.settings.model import Settings

__all__ = ["KEY_VARIABLE", "get_model", "has_credentials", "model_names", "secret_values"]


def get_model() -> Model:
    """Return the provider's `Model`. Nothing is imported or connected until its first call."""
    return AnthropicModel()


def model_names(settings: Settings) -> tuple[str, ...]:
    """Return the models that `--model` names, or else the provider's default."""
    return settings.model or (DEFAULT_MODEL,)
