"""Where a remote lives, and whether that is a GitHub to which the token may go."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

_SCP_STYLE = re.compile(r"(?:[^/@]+@)?([^/:]+):(?!//)(.*)")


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


def is_github(host: str, environ: Mapping[str, str]) -> bool:
    """By the user's variables alone, since a checkout's config may name any host."""
    if api := urlsplit(environ.get("GITHUB_API_URL", "")).hostname:
        server = urlsplit(environ.get("GITHUB_SERVER_URL", "")).hostname
        return host in (api, api.removeprefix("api."), server)
    return host == (environ.get("GH_HOST") or "github.com").lower()


def api_url(host: str, environ: Mapping[str, str]) -> str | None:
    if named := environ.get("GITHUB_API_URL"):
        return named.rstrip("/")
    if not is_github(host, environ):
        return None
    in_cloud = host == "github.com" or host.endswith(".ghe.com")
    return f"https://api.{host}" if in_cloud else f"https://{host}/api/v3"
