"""Calls to a language model. The rest of the program reaches the providers through these names."""

import logging
import os
import threading
import warnings
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec

from repairer.llm.anthropic import AnthropicModel, BedrockModel, FoundryModel, VertexModel
from repairer.llm.openai import OpenAIModel
from repairer.llm.protocol import Provider
from repairer.settings.model import ProviderName, Settings

_log = logging.getLogger(__name__)

_PROVIDER_BY_NAME: dict[ProviderName, type[Provider]] = {
    "anthropic": AnthropicModel,
    "bedrock": BedrockModel,
    "vertex": VertexModel,
    "foundry": FoundryModel,
    "openai": OpenAIModel,
}
_SDK_PACKAGES = ("anthropic", "openai", "botocore", "google.auth")

KEY_VARIABLE = AnthropicModel.key_variable  # The one that switches on a model with no flag.


def get_model(settings: Settings) -> Provider:
    """Return the chosen provider. Nothing is imported or connected until its first call."""
    _quieten_sdks()
    return _PROVIDER_BY_NAME[settings.provider]()


def model_names(settings: Settings) -> tuple[str, ...]:
    """Return the models that `--model` names, or else the provider's default, if it has one."""
    return settings.model or _PROVIDER_BY_NAME[settings.provider].default_models


def missing_setup(settings: Settings) -> str | None:
    """Return what the user must do before the model can be called, such as "set A_KEY"."""
    provider = _PROVIDER_BY_NAME[settings.provider]
    if not all(map(_is_installed, provider.packages)):
        return f"install repairer[{settings.provider}]"
    if variable := provider.missing_variable(os.environ):
        return f"set {variable}"
    if not model_names(settings):
        return "name one with --model"
    return None


def secret_values(environ: Mapping[str, str]) -> list[str]:
    """Return every provider's credentials, longest first because one may contain another."""
    values = {value for each in _PROVIDER_BY_NAME.values() for value in each.secrets(environ)}
    return sorted(values, key=lambda value: (-len(value), value))


def import_sdk_in_background(settings: Settings) -> threading.Thread:
    """Start importing the provider's SDK, which takes seconds, so that no call waits for it."""

    def import_sdk() -> None:
        with suppress(Exception):  # The first call meets the same error, and reports it.
            import_module(_PROVIDER_BY_NAME[settings.provider].sdk_module)

    _quieten_sdks()
    thread = threading.Thread(target=import_sdk, name="import SDK", daemon=True)
    thread.start()
    return thread


def _is_installed(package: str) -> bool:
    try:
        return find_spec(package) is not None
    except ModuleNotFoundError:  # Its parent package is missing too.
        return False


class _DebugLogHandler(logging.Handler):
    """Copies a library's log records to repairer's debug log."""

    def emit(self, record: logging.LogRecord) -> None:
        _log.debug("%s: %s", record.name, record.getMessage())


_NOTICE_HANDLER = _DebugLogHandler(logging.WARNING)


def _quieten_sdks() -> None:
    """Keep the SDKs' notices off standard error, where Python prints those with no handler."""
    for package in _SDK_PACKAGES:
        logging.getLogger(package).addHandler(_NOTICE_HANDLER)
        warnings.filterwarnings("ignore", module=rf"{package}\b")
