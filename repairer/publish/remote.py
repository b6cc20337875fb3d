"""A checkout's remote, reached from a scratch repository."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from repairer.publish.hosts import address_of, api_url, basic_login, github_token, without_tokens
from repairer.publish.options import failure
from repairer.text import one_line
from repairer.workspace.git import GitFailed, ScratchRepository, read_value

HEADS = "refs/heads/"

_NAME = "repairer-remote"
_DEPTHS = (50, 1_000, 2**31 - 1)  # git reads the last as "everything".
_REFUSED = re.compile(r"\b40[13]\b|denied|authentication|could not read|not allowed", re.IGNORECASE)


class Remote:
    def __init__(
        self, scratch: ScratchRepository, checkout: Path, name: str, environ: Mapping[str, str]
    ) -> None:
        """`name` may be a URL. Of the checkout's config, only URLs and headers are read."""
        self.scratch, self.checkout, self._environ = scratch, checkout, environ
        named = ":" not in name  # A URL may hold a token, so it goes on no command line.
        url = read_value(checkout, "remote", "get-url", "--push", "--", name) if named else ""
        if not url and not re.search("[/:]", name):
            raise failure(f"{checkout} has no remote {name}; add it, or name one with --remote.")
        # Before any `insteadOf`, which may turn it into a mirror's.
        written = read_value(checkout, "config", f"remote.{name}.url") if named else ""
        self.address = address_of(written or name)
        url = _located(url, checkout) if url else _absolute(name, Path.cwd())
        self._config = [(f"remote.{_NAME}.url", url), *_headers(url, checkout, environ)]

    def tip(self, ref: str) -> str | None:
        return self._list(ref).get(ref)

    @cached_property
    def branches(self) -> dict[str, str]:
        """Their tips, when first asked."""
        tips = self._list(f"{HEADS}*").items()
        return {ref.removeprefix(HEADS): tip for ref, tip in tips if ref.startswith(HEADS)}

    def default_branch(self) -> str | None:
        listing = self._git("reach", "ls-remote", "--symref", _NAME, "HEAD")
        found = re.search(rf"^ref: {HEADS}(\S+)", listing, re.MULTILINE)
        return found[1] if found else None

    def obtain(self, commit: str) -> None:
        if not self.scratch.has(commit):
            self._fetch(1, commit)

    def merge_base(self, one: str, other: str) -> str | None:
        return self._ask_history(("merge-base", one, other), one, other)

    def holds(self, tip: str, commit: str) -> bool:
        return self._ask_history(("merge-base", "--is-ancestor", commit, tip), tip) is not None

    def push(self, commit: str, branch: str, expected: str | None) -> None:
        """Only if the branch is still at `expected`, which is None for a new one."""
        ref = HEADS + branch
        lease = f"--force-with-lease={ref}:{expected or ''}"
        plain = ("--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
        self._git("push to", "push", "--quiet", *plain, lease, _NAME, f"{commit}:{ref}")

    def branch_url(self, branch: str) -> str:
        web = self.address.web
        return f"{web}/tree/{branch}" if self.address.host else f"{web}#{branch}"

    def _ask_history(self, question: tuple[str, ...], *tips: str) -> str | None:
        """Fetches no more of a shallow clone's history than the answer takes."""
        for depth in _DEPTHS:
            if (answer := self.scratch.ask(*question)) is not None:
                return answer
            self._fetch(depth, *tips)
            if not self.scratch.shallow:
                break
        return self.scratch.ask(*question)

    def _fetch(self, depth: int, *commits: str) -> None:
        options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"]
        options += [f"--depth={depth}"] * self.scratch.shallow
        self._git("fetch from", "fetch", *options, _NAME, *commits)

    def _list(self, pattern: str) -> dict[str, str]:
        lines = self._git("reach", "ls-remote", _NAME, pattern).split("\n")
        return {ref: tip for tip, _, ref in (line.partition("\t") for line in lines)}

    def _git(self, doing: str, *arguments: str) -> str:
        try:
            return os.fsdecode(self.scratch.git(*arguments, config=self._config))
        except GitFailed as error:
            cause = one_line(without_tokens(str(error), self._environ), 300)
            remedy = "check the remote and its rules, then try again"
            if _REFUSED.search(cause):
                remedy = "give the job a token with `contents: write`, or check git's credentials"
            raise failure(
                f"git could not {doing} {self.address.web} ({cause}); {remedy}."
            ) from None


@contextmanager
def git_failures(checkout: Path) -> Iterator[None]:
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


def _located(url: str, checkout: Path) -> str:
    top = Path(read_value(checkout, "rev-parse", "--show-toplevel"))
    url = _absolute(url, top)
    if Path(url).is_relative_to(top):  # Pushing to a folder runs that folder's hooks.
        raise failure(f"The remote {url} lies inside the checkout; name another with --remote.")
    return url


def token_headers(url: str, environ: Mapping[str, str]) -> list[tuple[str, str]]:
    """Git's settings that send the GitHub token, if it may go to this URL."""
    address, token = address_of(url), github_token(environ)
    api = api_url(address.host, environ) or ""
    has_login = "@" in url.partition("://")[2].partition("/")[0]
    # In the clear only where the user's own API address is.
    plain = api.startswith("http://")
    over_http = url.startswith(("https://", "http://") if plain else "https://")
    if not (token and over_http and not has_login and api):
        return []
    key = f"http.{address.web.removesuffix(address.project)}.extraheader"
    return [(key, ""), (key, f"Authorization: Basic {basic_login(token)}")]


def _headers(url: str, checkout: Path, environ: Mapping[str, str]) -> list[tuple[str, str]]:
    """The given token comes before the one that the checkout kept, whose pushes start no CI."""
    if given := token_headers(url, environ):
        return given
    kept = read_value(checkout, "config", "--local", "--includes", "-z", "--get-regexp", r"^http\.")
    pairs = (entry.partition("\n") for entry in kept.split("\0"))
    return [(key, value) for key, _, value in pairs if key.endswith(".extraheader")]
