"""What the environment says about access to a model, read without importing the SDK."""

import base64
import re
from collections.abc import Mapping
from urllib.parse import unquote

_TOKENS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_IDENTITY_TOKEN")
_USER_INFO = re.compile(r"//([^/@:]*)(?::([^/]*))?@")

# Local servers take any key, so people set "none" or "ollama". Masking those would mangle prose.
SHORTEST_SECRET = 8


def has_credentials(environ: Mapping[str, str]) -> bool:
    """Whether the user has chosen a credential in this environment.

    A profile on disk counts only if ANTHROPIC_PROFILE names it, and an endpoint only with a key:
    another tool's login or proxy is no consent to send code and spend money.
    """

    def is_set(*names: str) -> bool:
        return any(environ.get(f"ANTHROPIC_{name}", "").strip() for name in names)

    return is_set("API_KEY", "AUTH_TOKEN", "PROFILE") or (
        is_set("FEDERATION_RULE_ID")
        and is_set("ORGANIZATION_ID")
        and is_set("IDENTITY_TOKEN", "IDENTITY_TOKEN_FILE")
    )


def secret_values(environ: Mapping[str, str]) -> list[str]:
    """What the record must never hold, the longest first because one may contain another."""
    values = [environ.get(name, "").strip() for name in _TOKENS]
    if login := _USER_INFO.search(environ.get("ANTHROPIC_BASE_URL", "")):
        user, password = login[1], login[2] or ""
        basic = base64.b64encode(unquote(f"{user}:{password}").encode(errors="replace")).decode()
        values += [password or user, unquote(password or user), login[0][2:], basic]
    for header in environ.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines():
        value = header.partition(":")[2].strip()
        values += [value, value.rpartition(" ")[2]]  # With and without a scheme such as Bearer.
    long_enough = {value for value in values if len(value) >= SHORTEST_SECRET}
    return sorted(long_enough, key=lambda value: (-len(value), value))
