"""Git hosts: their addresses, and the tokens that may be sent to them."""

import base64
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from repairer.masking import SHORTEST_SECRET, SecretMasker, without_login
from repairer_sandboxes.masking import URL_LOGIN

_SCP_STYLE = re.compile(r"(?:[^/@]+@)?([^/:]+):(?!//)(.*)")

_GITHUB = ("GH_TOKEN", "GITHUB_TOKEN")
_OTHERS = ("GH_ENTERPRISE_TOKEN", "GITLAB_TOKEN", "CI_JOB_TOKEN")
# GitHub also takes a token in the place of the user's name.
_TOKEN_AS_USER = re.compile(r"(gh[a-z]_|github_pat_)\w{16,}|[0-9a-f]{40}")


# Where a remote lives, and whether that is a GitHub to which the token may go.


class Address(NamedTuple):
    host: str  # Empty for a folder.
    project: str  # Such as `owner/name`.
    web: str


def address_of(url: str) -> Address:
    if short := _SCP_STYLE.fullmatch(url):
        url = f"ssh://{short[1]}/{short[2]}"
    parts = urlsplit(url)
    if not parts.hostname:
        return Address("", "", url)
    project = parts.path.strip("/").removesuffix(".git")
    host = "github.com" if parts.hostname == "ssh.github.com" else parts.hostname
    if parts.scheme in ("http", "https"):
        site = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    else:
        site = f"https://{host}"
    return Address(host, project, f"{site}/{project}")


def api_url(host: str, environ: Mapping[str, str]) -> str | None:
    """By the user's variables alone, since a checkout's config may name any host."""
    named, other = _named_api(environ), environ.get("GH_HOST", "").lower()
    api = urlsplit(named).hostname or ""
    server = urlsplit(environ.get("GITHUB_SERVER_URL", "")).hostname
    if not host:
        return None
    if named and host in (api, api.removeprefix("api."), server or other):
        return named
    if host != other and (host != "github.com" or named or other):
        return None
    in_cloud = host == "github.com" or host.endswith(".ghe.com")
    return f"https://api.{host}" if in_cloud else f"https://{host}/api/v3"


def _named_api(environ: Mapping[str, str]) -> str:
    return environ.get("GITHUB_API_URL", "").rstrip("/")


def locate(remote: Address, environ: Mapping[str, str], own: bool) -> tuple[str, str] | None:
    """The API and the repository that a remote is. `own`: the checkout is the CI job's own."""
    if url := api_url(remote.host, environ):
        return (url, remote.project) if remote.project.count("/") == 1 else None
    # Actions sets these for every remote alike, so they count only for one that names no host,
    # or where someone has set them by hand for this very repository.
    url, project = _named_api(environ), environ.get("GITHUB_REPOSITORY", "")
    by_hand = not (environ.get("GITHUB_SERVER_URL") or environ.get("GITHUB_ACTIONS"))
    meant = by_hand and remote.project.lower() == project.lower() if remote.host else own
    return (url, project) if url and project and meant else None


# The tokens that publishing may use, and keeping them out of what it writes.


def github_token(environ: Mapping[str, str]) -> str:
    return next(filter(None, (environ.get(name, "").strip() for name in _GITHUB)), "")


def basic_login(token: str) -> str:
    return base64.b64encode(f"x-access-token:{token}".encode()).decode()


def token_values(environ: Mapping[str, str]) -> list[str]:
    tokens = [environ.get(name, "").strip() for name in (*_GITHUB, *_OTHERS)]
    if login := URL_LOGIN.search(environ.get("REPAIRER_REMOTE", "")):
        user, _, password = login[0][:-1].partition(":")
        token = user if _TOKEN_AS_USER.fullmatch(user) else password
        tokens += dict.fromkeys((token, unquote(token)))
    return [form for t in tokens if len(t) >= SHORTEST_SECRET for form in (t, basic_login(t))]


def without_tokens(text: str, environ: Mapping[str, str]) -> str:
    """Return the text with publishing tokens masked, and logins removed from URLs."""
    return without_login(SecretMasker(token_values(environ))(text))
