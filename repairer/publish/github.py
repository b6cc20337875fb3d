"""GitHub's REST API: one pull request and one comment for each failure."""

import hashlib
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from time import sleep, time
from typing import Any, Self

import gidgethub
import httpx2
import msgspec
from gidgethub import sansio

from repairer import __version__
from repairer.publish.hosts import Address, github_token, locate
from repairer.publish.options import failure
from repairer.stops import Stop, StopReason
from repairer.text import one_line

_ATTEMPTS = 3
_LONGEST_WAIT_SECONDS = 120
_UNSTATED_WAIT_SECONDS = 60  # What GitHub asks for when a limit names no time.
_TIMEOUT_SECONDS = 30
_MOST_PAGES = 100
_REMEDY_BY_STATUS = {
    401: "set GITHUB_TOKEN to a token that is valid there",
    403: "give the token `pull-requests: write`",
    404: "check the repository's name, and that the token can see it",
}
_ACTIONS_SETTING = 'turn on "Allow GitHub Actions to create and approve pull requests"'

_TO_DRAFT = (
    "mutation($id: ID!) { convertPullRequestToDraft(input: {pullRequestId: $id}) "
    "{ clientMutationId } }"
)
_NOT_A_DRAFT = "[low confidence] "


# Requests to GitHub's REST API: paging, rate limits and what its refusals mean.


class ApiFailed(Stop):
    def __init__(self, cause: str, remedy: str, status: int = 0) -> None:
        super().__init__(StopReason.PUBLISH_FAILED, f"{cause}; {remedy}.")
        self.status = status  # 0 if there was no answer.

    @property
    def may_have_worked(self) -> bool:
        return self.status == 0 or self.status >= 500


class Api:
    def __init__(self, url: str, token: str) -> None:
        self.url = url
        self._headers = sansio.create_headers(f"repairer/{__version__}", oauth_token=token)

    def call(self, method: str, path: str, **body: object) -> Any:
        return self._request(method, sansio.format_url(path, {}, base_url=self.url), body)[0]

    def items(self, path: str, **query: str) -> Iterator[Any]:
        first = httpx2.URL(self.url + path, params={**query, "per_page": "100"})
        url: str | None = str(first)
        for _ in range(_MOST_PAGES):
            if url is None or httpx2.URL(url).netloc != first.netloc:  # The token stays here.
                return
            page, url = self._request("GET", url, {})
            yield from page

    def _request(self, method: str, url: str, body: dict[str, object]) -> tuple[Any, str | None]:
        attempt = 1
        while True:
            try:
                return self._send(method, url, body)
            except gidgethub.HTTPException as error:
                wait, problem = _limit_seconds(error), _refusal(error)
            except (httpx2.HTTPError, ValueError) as error:
                cause = f"{self.url} gave no usable answer ({type(error).__name__})"
                wait, problem = None, ApiFailed(cause, "check GITHUB_API_URL, or try again")
            # A second POST could make a second copy, so its caller looks first.
            if wait is None and problem.may_have_worked and method != "POST":
                wait = attempt / 2
            if wait is None or wait > _LONGEST_WAIT_SECONDS or attempt == _ATTEMPTS:
                raise problem
            sleep(wait)
            attempt += 1

    def _send(self, method: str, url: str, body: dict[str, object]) -> tuple[Any, str | None]:
        response = httpx2.request(
            method,
            url,
            headers=self._headers,
            json=body or None,
            timeout=_TIMEOUT_SECONDS,
            follow_redirects=True,  # A renamed repository. The token is not sent to another host.
        )
        status, headers = response.status_code, response.headers
        data, _, following = sansio.decipher_response(status, headers, response.content)
        if not isinstance(data, dict | list):  # Such as a proxy's sign-in page.
            raise ValueError(data)
        return data, following


def _limit_seconds(error: gidgethub.HTTPException) -> float | None:
    """How long a rate limit asks us to wait, or None if this is not one."""
    if error.status_code not in (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS):
        return None
    after, reset = (error.headers.get(name, "") for name in ("retry-after", "x-ratelimit-reset"))
    if after.isdigit():
        return int(after)
    if error.headers.get("x-ratelimit-remaining") == "0" and reset.isdigit():
        return max(0, int(reset) - time()) + 1
    limited = error.status_code == HTTPStatus.TOO_MANY_REQUESTS or "rate limit" in str(error)
    return _UNSTATED_WAIT_SECONDS if limited else None


def _refusal(error: gidgethub.HTTPException) -> ApiFailed:
    status, said = int(error.status_code), one_line(str(error), 200)
    if (wait := _limit_seconds(error)) is not None:
        return ApiFailed("GitHub's rate limit is used up", f"try again in {wait:,.0f} s", status)
    remedy = _REMEDY_BY_STATUS.get(status, "try again" if status >= 500 else "correct that")
    if "not permitted to create" in said:
        remedy = f"{_ACTIONS_SETTING} in the repository's settings"
    return ApiFailed(f"GitHub answered {status} ({said})", remedy, status)


# One pull request and one comment for a failure, however often it is published.


class Pull(msgspec.Struct):
    number: int
    html_url: str
    state: str = "open"
    draft: bool = False
    node_id: str = ""


class _User(msgspec.Struct):
    login: str
    type: str = "User"


class _Comment(msgspec.Struct):
    id: int
    html_url: str
    body: str = ""
    user: _User | None = None


class GitHub:
    def __init__(self, api: Api, project: str) -> None:
        self.project = project
        self._api, self._repo = api, f"/repos/{project}"
        self._owner = project.partition("/")[0]

    @classmethod
    def of(cls, remote: Address, environ: Mapping[str, str], own: bool) -> Self:
        if not (found := locate(remote, environ, own)):
            raise failure(
                f"{remote.web} is not known to be on GitHub; set GH_HOST to an enterprise host, "
                "give the repository's own URL with --remote, or use --push alone."
            )
        url, project = found
        token = github_token(environ)
        if not token or not token.isascii() or not token.isprintable():
            raise failure("--pr and --comment need a GitHub token; set GITHUB_TOKEN.")
        return cls(Api(url, token), project)

    def pull_from(self, branch: str, owner: str | None = None) -> Pull | None:
        """The open one, or else the latest that was closed."""
        head = f"{owner or self._owner}:{branch}"
        found = self._api.items(f"{self._repo}/pulls", head=head, state="all")
        pulls = msgspec.convert(list(found), list[Pull])
        return min(pulls, key=lambda pull: (pull.state != "open", -pull.number), default=None)

    def open_pull(self, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        fields = {"head": branch, "base": base, "title": title, "body": body, "draft": draft}
        try:
            return msgspec.convert(self._api.call("POST", f"{self._repo}/pulls", **fields), Pull)
        except ApiFailed as error:
            if draft and "Draft pull requests are not supported" in error.message:
                return self.open_pull(branch, base, _NOT_A_DRAFT + title, body, draft=False)
            raced = "already exists" in error.message
            if (raced or error.may_have_worked) and (pull := self.pull_from(branch)):
                return pull
            raise

    def update_pull(self, pull: Pull, title: str, body: str, to_draft: bool) -> None:
        fields = {"body": body}  # The title is left alone, as people edit it.
        if to_draft and not pull.draft and not self._make_draft(pull):
            fields["title"] = _NOT_A_DRAFT + title
        self._api.call("PATCH", f"{self._repo}/pulls/{pull.number}", **fields)

    def keep_comment(self, number: int, topic: str, body: str, create: bool) -> str | None:
        """The comment's address. Each topic, a folder of the repository, has its own."""
        digest = hashlib.sha256(topic.encode(errors="backslashreplace")).hexdigest()[:12]
        marker = f"<!-- repairer {digest} -->\n"
        if comment := self._own_comment(number, marker):
            path = f"{self._repo}/issues/comments/{comment.id}"
            self._api.call("PATCH", path, body=marker + body)
            return comment.html_url
        if not create:
            return None
        try:
            made = self._api.call("POST", self._comments(number), body=marker + body)
        except ApiFailed as error:
            if error.may_have_worked and (comment := self._own_comment(number, marker)):
                return comment.html_url
            raise
        return msgspec.convert(made, _Comment).html_url

    def _own_comment(self, number: int, marker: str) -> _Comment | None:
        """Anyone can write the marker, so the author has to be us too."""
        comments = msgspec.convert(list(self._api.items(self._comments(number))), list[_Comment])
        marked = [c for c in comments if c.body.startswith(marker.strip())]
        login = self._login() if marked else None
        for comment in marked:
            if comment.user and (
                comment.user.login == login if login else comment.user.type == "Bot"
            ):
                return comment
        return None

    def _login(self) -> str | None:
        """None for an app's token, such as a job's own, which may not ask who it is."""
        try:
            return msgspec.convert(self._api.call("GET", "/user"), _User).login
        except ApiFailed as error:
            if error.status in (403, 404):
                return None
            raise

    def _make_draft(self, pull: Pull) -> bool:
        url = f"{self._api.url.removesuffix('/v3')}/graphql"  # REST cannot do this.
        try:
            answer = self._api.call("POST", url, query=_TO_DRAFT, variables={"id": pull.node_id})
        except ApiFailed:
            return False
        return not answer.get("errors")

    def _comments(self, number: int) -> str:
        return f"{self._repo}/issues/{number}/comments"
