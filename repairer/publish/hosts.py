"""Git hosts: their addresses, and the tokens that may be sent to them."""

import base64
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from repairer.masking import SHORTEST_SECRET, SecretMasker, without_login
from repairer_sandboxes.masking import URL_LOGIN

_SCP_STYLE = re.compile(r"(?:[^/@]+@)?([^/:]+):(?!//)(.*)")

_GITHUB_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN")
_OTHER_TOKENS = ("GH_ENTERPRISE_TOKEN", "GITLAB_TOKEN", "CI_JOB_TOKEN")
# GitHub also takes a token in the place of the user's name.
_TOKEN_AS_USER = re.compile(r"(gh[a-z]_|github_pat_)\w{16,}|[0-9a-f]{40}")


class Address(NamedTuple):
    """Where a remote repository is."""

    host: str  # Empty for a local directory.
    project: str  # Such as `owner/name`.
    web: str


def address_of(url: str) -> Address:
    """Parse a remote's URL or path."""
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
    """Return a GitHub host's API URL, or None if the user's variables do not name that host.

    Only the variables count, since a checkout's config may name any host.
    """
    if not host:
        return None
    named_api = _named_api(environ)
    named_host = environ.get("GH_HOST", "").lower()
    if named_api:
        api_host = urlsplit(named_api).hostname or ""
        server_host = urlsplit(environ.get("GITHUB_SERVER_URL", "")).hostname
        if host in (api_host, api_host.removeprefix("api."), server_host or named_host):
            return named_api
    is_default_host = host == "github.com" and not named_api and not named_host
    if host != named_host and not is_default_host:
        return None
    in_cloud = host == "github.com" or host.endswith(".ghe.com")
    return f"https://api.{host}" if in_cloud else f"https://{host}/api/v3"


def _named_api(environ: Mapping[str, str]) -> str:
    return environ.get("GITHUB_API_URL", "").rstrip("/")


def locate(remote: Address, environ: Mapping[str, str], own: bool) -> tuple[str, str] | None:
    """Return a remote's API URL and `owner/name`, or None if it is not known to be on GitHub.

    `own` says whether the checkout is the CI job's own.
    """
    if url := api_url(remote.host, environ):
        return (url, remote.project) if remote.project.count("/") == 1 else None
    # Actions sets these for every remote alike, so they count only for one that names no host,
    # or where someone has set them by hand for this very repository.
    url, project = _named_api(environ), environ.get("GITHUB_REPOSITORY", "")
    if remote.host:
        set_by_hand = not (environ.get("GITHUB_SERVER_URL") or environ.get("GITHUB_ACTIONS"))
        applies = set_by_hand and remote.project.lower() == project.lower()
    else:
        applies = own
    return (url, project) if url and project and applies else None


def github_token(environ: Mapping[str, str]) -> str:
    return next(filter(None, (environ.get(name, "").strip() for name in _GITHUB_TOKENS)), "")


def basic_login(token: str) -> str:
    return base64.b64encode(f"x-access-token:{token}".encode()).decode()


def token_values(environ: Mapping[str, str]) -> list[str]:
    """Return every form in which a publishing token could appear in text."""
    tokens = [environ.get(name, "").strip() for name in (*_GITHUB_TOKENS, *_OTHER_TOKENS)]
    if login := URL_LOGIN.search(environ.get("REPAIRER_REMOTE", "")):
        user, _, password = login[0][:-1].partition(":")
        token = user if _TOKEN_AS_USER.fullmatch(user) else password
        tokens += dict.fromkeys((token, unquote(token)))
    return [form for t in tokens if len(t) >= SHORTEST_SECRET for form in (t, basic_login(t))]


def without_tokens(text: str, environ: Mapping[str, str]) -> str:
    """Return the text with publishing tokens masked, and logins removed from URLs."""
    return without_login(SecretMasker(token_values(environ))(text))
