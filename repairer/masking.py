"""Keeps keys and tokens out of the record, prompts, messages and published text."""

from collections.abc import Iterable

from repairer_sandboxes.masking import URL_LOGIN, Masker

MASK = "[secret]"
# A local server accepts any key, and masking a stand-in such as "x" or "1" would garble the text.
SHORTEST_SECRET = 8


class SecretMasker(Masker):
    """Replaces each of the secrets with MASK."""

    def __init__(self, secrets: Iterable[str]) -> None:
        super().__init__({secret: MASK for secret in secrets if len(secret) >= SHORTEST_SECRET})


def without_login(text: str) -> str:
    """Return the text with the user name and password removed from each URL."""
    return URL_LOGIN.sub("", text)
