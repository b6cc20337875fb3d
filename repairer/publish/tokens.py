"""The tokens that publishing may use, and keeping them out of what it writes."""

import base64
import re
from collections.abc import Mapping

_GITHUB = ("GH_TOKEN", "GITHUB_TOKEN")
_OTHERS = ("GH_ENTERPRISE_TOKEN", "GITLAB_TOKEN", "CI_JOB_TOKEN")
_LOGIN = re.compile(r"(?<=://)[^/@\s]+@")
_SHORTEST = 8  # Masking a stand-in such as "x" would mangle prose.


def github_token(environ: Mapping[str, str]) -> str:
    return next(filter(None, (environ.get(name, "").strip() for name in _GITHUB)), "")


def basic_login(token: str) -> str:
    return base64.b64encode(f"x-access-token:{token}".encode()).decode()


def token_values(environ: Mapping[str, str]) -> list[str]:
    tokens = [environ.get(name, "").strip() for name in (*_GITHUB, *_OTHERS)]
    if login := _LOGIN.search(environ.get("REPAIRER_REMOTE", "")):
        tokens.append(login[0][:-1].rpartition(":")[2])
    return [form for t in tokens if len(t) >= _SHORTEST for form in (t, basic_login(t))]


def without_tokens(text: str, environ: Mapping[str, str]) -> str:
    for token in token_values(environ):
        text = text.replace(token, "[secret]")
    return _LOGIN.sub("", text)
