"""Finds the credentials in a provider's environment variables."""

import base64
import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from repairer.masking import SHORTEST_SECRET

_URL_LOGIN = re.compile(r"//([^/@:]*)(?::([^/]*))?@")


def any_set(environ: Mapping[str, str], *names: str) -> bool:
    """Return whether any of the variables has a value. CI systems pass unset ones as empty."""
    return any(environ.get(name, "").strip() for name in names)


def find_secrets(
    environ: Mapping[str, str],
    key_variables: Iterable[str],
    endpoint_variable: str,
    headers_variable: str,
) -> set[str]:
    """Return the keys, the login in the endpoint's URL, and the values of custom headers."""
    values = [environ.get(name, "").strip() for name in key_variables]
    if login := _URL_LOGIN.search(environ.get(endpoint_variable, "")):
        user, password = login[1], login[2] or ""
        basic = base64.b64encode(unquote(f"{user}:{password}").encode(errors="replace")).decode()
        values += [password or user, unquote(password or user), login[0][2:], basic]
    for header in environ.get(headers_variable, "").splitlines():
        value = header.partition(":")[2].strip()
        values += [value, value.rpartition(" ")[2]]  # With and without a scheme such as Bearer.
    return {value for value in values if len(value) >= SHORTEST_SECRET}
