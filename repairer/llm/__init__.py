"""Calls to a language model. The rest of the program reaches the provider through these names."""

from repairer.llm.anthropic import KEY_VARIABLE, AnthropicModel, has_credentials, secret_values
from repairer.llm.protocol import Model

__all__ = ["KEY_VARIABLE", "get_model", "has_credentials", "secret_values"]


def get_model() -> Model:
    """Return the provider's `Model`. Nothing is imported or connected until its first call."""
    return AnthropicModel()
