"""The tokens that publishing may use, and keeping them out of what it writes."""

import base64
import re
from collections.abc import Mapping
from urllib.parse import unquote

_GITHUB = ("GH_TOKEN", "GITHUB_TOKEN")
_OTHERS = ("GH_ENTERPRISE_TOKEN", "GITLAB_TOKEN", "CI_JOB_TOKEN")
_LOGIN = re.compile(r"(?<=://)[^/@\s]+@")
# GitHub also takes a token in the place of the user's name.
_TOKEN_AS_USER = re.compile(r"(gh[a-z]_|github_pat_)\w{16,}|[0-9a-f]{40}")
_SHORTEST = 8  # Masking a stand-in such as "x" would mangle prose.


def github_token(environ: Mapping[str, str]) -> str:
    return next(filter(None, (environ.get(name, "").strip() for name in _GITHUB)), "")


def basic_login(token: str) -> str:
    return base64.b64encode(f"x-access-token:{token}".encode()).decode()


def token_values(environ: Mapping[str, str]) -> list[str]:
    tokens = [environ.get(name, "").strip() for name in (*_GITHUB, *_OTHERS)]
    if login := _LOGIN.search(environ.get("REPAIRER_REMOTE", "")):
        user, _, password = login[0][:-1].partition(":")
        token = user if _TOKEN_AS_USER.fullmatch(user) else password
        tokens += dict.fromkeys((token, unquote(token)))
    return [form for t in tokens if len(t) >= _SHORTEST for form in (t, basic_login(t))]


def without_tokens(text: str, environ: Mapping[str, str]) -> str:
    for token in token_values(environ):
        text = text.replace(token, "[secret]")
    return _LOGIN.sub("", text)
