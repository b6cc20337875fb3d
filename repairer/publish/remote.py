"""A checkout's remote: its host, the token that may be sent there, and git's requests to it."""

import base64
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from repairer.masking import SHORTEST_SECRET, SecretMasker, without_login
from repairer.publish.options import failure
from repairer.text import one_line
from repairer.workspace.git import GitFailed, ScratchRepository, read_value
from repairer_sandboxes.masking import URL_LOGIN

_SCP_STYLE = re.compile(r"(?:[^/@]+@)?([^/:]+):(?!//)(.*)")

_GITHUB_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN")
_OTHER_TOKENS = ("GH_ENTERPRISE_TOKEN", "GITLAB_TOKEN", "CI_JOB_TOKEN")
# GitHub also takes a token in the place of the user's name.
_TOKEN_AS_USER = re.compile(r"(gh[a-z]_|github_pat_)\w{16,}|[0-9a-f]{40}")
_GITLAB_JOB_LOGIN = re.compile(r"://gitlab-ci-token:[^/@]*@")

HEADS = "refs/heads/"

_REMOTE_NAME = "repairer-remote"
_DEPTHS = (50, 1_000, 2**31 - 1)  # git reads the last as "everything".
_REFUSED = re.compile(r"\b40[13]\b|denied|authentication|could not read|not allowed", re.IGNORECASE)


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


def github_api_url(host: str, environ: Mapping[str, str]) -> str | None:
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


def locate_on_github(
    remote: Address, environ: Mapping[str, str], own: bool
) -> tuple[str, str] | None:
    """Return a remote's API URL and `owner/name`, or None if it is not known to be on GitHub.

    `own` says whether the checkout is the CI job's own.
    """
    if url := github_api_url(remote.host, environ):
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


def gitlab_api_url(host: str, environ: Mapping[str, str]) -> str | None:
    """Return a GitLab host's API URL, or None if the user's variables do not name that host."""
    if not host:
        return None
    job_api = environ.get("CI_API_V4_URL", "").rstrip("/")
    job_hosts = (urlsplit(job_api).hostname, environ.get("CI_SERVER_SHELL_SSH_HOST"))
    if job_api and host in job_hosts:
        return job_api
    site = environ.get("GITLAB_HOST", "").rstrip("/") or ("" if job_api else "gitlab.com")
    site = site if "://" in site else f"https://{site}"
    return f"{site}/api/v4" if host == urlsplit(site).hostname else None


def locate_on_gitlab(
    remote: Address, environ: Mapping[str, str], own: bool
) -> tuple[str, str] | None:
    """Return a remote's API URL and project path, or None if it is not known to be on GitLab.

    `own` says whether the checkout is the CI job's own.
    """
    if url := gitlab_api_url(remote.host, environ):
        # GitLab may be served below a path, which is no part of a project's.
        site_path = urlsplit(url).path.removesuffix("api/v4").lstrip("/")
        return url, remote.project.removeprefix(site_path)
    url, project = environ.get("CI_API_V4_URL", "").rstrip("/"), environ.get("CI_PROJECT_PATH")
    return (url, project) if url and project and own and not remote.host else None


def gitlab_token(environ: Mapping[str, str]) -> str:
    """Return the access token. A job's own CI_JOB_TOKEN cannot write to a merge request."""
    return environ.get("GITLAB_TOKEN", "").strip()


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


class Remote:
    """A remote to list, fetch from and push to. Its methods raise Stop if that fails."""

    def __init__(
        self,
        scratch: ScratchRepository,
        checkout: Path,
        name: str,
        environ: Mapping[str, str],
        use_gitlab_token: bool = False,
    ) -> None:
        """`name` may be a URL. Of the checkout's config, only URLs and headers are read.

        GITLAB_TOKEN is used only on request, as one that is set for other tools may not push.
        """
        self.scratch = scratch
        self.checkout = checkout
        self._environ = environ
        named = ":" not in name  # A URL may hold a token, so it goes on no command line.
        url = read_value(checkout, "remote", "get-url", "--push", "--", name) if named else ""
        if not url and not re.search("[/:]", name):
            raise failure(f"{checkout} has no remote {name}; add it, or name one with --remote.")
        # Before any `insteadOf`, which may turn it into a mirror's.
        written = read_value(checkout, "config", f"remote.{name}.url") if named else ""
        self.address = address_of(written or name)
        url = _resolve_url(url, checkout) if url else _absolute(name, Path.cwd())
        headers = _headers(url, checkout, environ)
        if use_gitlab_token:
            # A job's clone logs in with the job's token, which by default may not push.
            plain_url = _GITLAB_JOB_LOGIN.sub("://", url)
            api = gitlab_api_url(address_of(url).host, environ)
            if given := _login_headers(plain_url, api, gitlab_token(environ)):
                url, headers = plain_url, given
        self._config = [(f"remote.{_REMOTE_NAME}.url", url), *headers]

    def tip(self, ref: str) -> str | None:
        return self._list(ref).get(ref)

    @cached_property
    def branches(self) -> dict[str, str]:
        """Each branch's tip, as of the first time that this is read."""
        tips = self._list(f"{HEADS}*").items()
        return {ref.removeprefix(HEADS): tip for ref, tip in tips if ref.startswith(HEADS)}

    def default_branch(self) -> str | None:
        listing = self._git("reach", "ls-remote", "--symref", _REMOTE_NAME, "HEAD")
        found = re.search(rf"^ref: {HEADS}(\S+)", listing, re.MULTILINE)
        return found[1] if found else None

    def obtain(self, commit: str) -> None:
        """Fetch a commit, unless it is already here."""
        if not self.scratch.has(commit):
            self._fetch(1, commit)

    def merge_base(self, one: str, other: str) -> str | None:
        return self._query_history(("merge-base", one, other), one, other)

    def holds(self, tip: str, commit: str) -> bool:
        """Return whether the commit is in the history of `tip`."""
        return self._query_history(("merge-base", "--is-ancestor", commit, tip), tip) is not None

    def push(self, commit: str, branch: str, expected: str | None) -> None:
        """Push only if the branch is still at `expected`, which is None for a new branch."""
        ref = HEADS + branch
        lease = f"--force-with-lease={ref}:{expected or ''}"
        plain = ("--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
        self._git("push to", "push", "--quiet", *plain, lease, _REMOTE_NAME, f"{commit}:{ref}")

    def branch_url(self, branch: str) -> str:
        web = self.address.web
        return f"{web}/tree/{branch}" if self.address.host else f"{web}#{branch}"

    def _query_history(self, command: tuple[str, ...], *tips: str) -> str | None:
        """Run a command, deepening a shallow clone only until the command succeeds."""
        for depth in _DEPTHS:
            if (answer := self.scratch.ask(*command)) is not None:
                return answer
            self._fetch(depth, *tips)
            if not self.scratch.shallow:
                break
        return self.scratch.ask(*command)

    def _fetch(self, depth: int, *commits: str) -> None:
        options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"]
        if self.scratch.shallow:
            options.append(f"--depth={depth}")
        self._git("fetch from", "fetch", *options, _REMOTE_NAME, *commits)

    def _list(self, pattern: str) -> dict[str, str]:
        lines = self._git("reach", "ls-remote", _REMOTE_NAME, pattern).split("\n")
        return {ref: tip for tip, _, ref in (line.partition("\t") for line in lines)}

    def _git(self, action: str, *arguments: str) -> str:
        try:
            return os.fsdecode(self.scratch.git(*arguments, config=self._config))
        except GitFailed as error:
            cause = one_line(without_tokens(str(error), self._environ), 300)
            remedy = "check the remote and its rules, then try again"
            if _REFUSED.search(cause):
                on_gitlab = gitlab_api_url(self.address.host, self._environ)
                right = "`write_repository`" if on_gitlab else "`contents: write`"
                remedy = f"give the job a token with {right}, or check git's credentials"
            raise failure(
                f"git could not {action} {self.address.web} ({cause}); {remedy}."
            ) from None


@contextmanager
def git_failures(checkout: Path) -> Iterator[None]:
    """Turn GitFailed into the stop for a failure to publish."""
    try:
        yield
    except GitFailed as error:
        cause = one_line(str(error), 200)
        message = f"git cannot work from {checkout} ({cause}); use a clone of the repository."
        raise failure(message) from error


def _absolute(url: str, start: Path) -> str:
    if address_of(url).host:
        return url
    return os.path.realpath(start / os.path.expanduser(url.removeprefix("file://")))


def _resolve_url(url: str, checkout: Path) -> str:
    """Return a configured remote's URL, with a local path made absolute."""
    top = Path(read_value(checkout, "rev-parse", "--show-toplevel"))
    url = _absolute(url, top)
    if Path(url).is_relative_to(top):  # Pushing to a directory runs its hooks.
        raise failure(f"The remote {url} lies inside the checkout; name another with --remote.")
    return url


def token_headers(url: str, environ: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the git settings that send the GitHub token, if it may go to this URL."""
    api = github_api_url(address_of(url).host, environ)
    return _login_headers(url, api, github_token(environ))


def _login_headers(url: str, api: str | None, token: str) -> list[tuple[str, str]]:
    """Return the git settings that send a token. `api` is None for a host that may not have it."""
    if not (api and token):
        return []
    address = address_of(url)
    has_login = "@" in url.partition("://")[2].partition("/")[0]
    # The token goes over plain HTTP only if the user's own API URL does.
    plain = api.startswith("http://")
    over_http = url.startswith(("https://", "http://") if plain else "https://")
    if has_login or not over_http:
        return []
    key = f"http.{address.web.removesuffix(address.project)}.extraheader"
    return [(key, ""), (key, f"Authorization: Basic {basic_login(token)}")]


def _headers(url: str, checkout: Path, environ: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the login settings. Prefer the given token: pushes with a checkout's start no CI."""
    if given := token_headers(url, environ):
        return given
    kept = read_value(checkout, "config", "--local", "--includes", "-z", "--get-regexp", r"^http\.")
    pairs = (entry.partition("\n") for entry in kept.split("\0"))
    return [(key, value) for key, _, value in pairs if key.endswith(".extraheader")]
