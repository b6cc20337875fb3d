"""GitHub's REST API: one pull request and one comment for each failure."""

import hashlib
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from time import sleep, time
from typing import Any, Self

import httpx2
import msgspec

from repairer import __version__
from repairer.publish.options import failure
from repairer.publish.remote import Address, github_token, locate
from repairer.stops import Stop, StopReason
from repairer.text import one_line

_ATTEMPTS = 3
_MAX_WAIT_SECONDS = 120
_DEFAULT_WAIT_SECONDS = 60  # What GitHub asks for when a limit names no time.
_TIMEOUT_SECONDS = 30
_MAX_PAGES = 100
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
_LOW_CONFIDENCE_PREFIX = "[low confidence] "  # For a title, where drafts are not available.


class ApiFailed(Stop):
    """A request that GitHub refused or did not answer."""

    def __init__(
        self, cause: str, remedy: str, status: int = 0, retry_seconds: float | None = None
    ) -> None:
        super().__init__(StopReason.PUBLISH_FAILED, f"{cause}; {remedy}.")
        self.status = status  # 0 if there was no answer.
        self.retry_seconds = retry_seconds  # How long a rate limit asks the client to wait.

    @property
    def may_have_worked(self) -> bool:
        return self.status == 0 or self.status >= 500


class Api:
    """A REST client with paging and retries. Its methods raise ApiFailed."""

    def __init__(self, url: str, token: str) -> None:
        self.url = url
        self._headers = {
            "user-agent": f"repairer/{__version__}",
            "accept": "application/vnd.github.v3+json",
            "authorization": f"token {token}",
        }

    def call(self, method: str, path: str, **body: object) -> Any:
        """Send a request to a path below the API's URL, or to a full URL, and return its JSON."""
        url = self.url + path if path.startswith("/") else path
        return self._request(method, url, body)[0]

    def items(self, path: str, **query: str) -> Iterator[Any]:
        """Yield the items on every page of a list."""
        first = httpx2.URL(self.url + path, params={**query, "per_page": "100"})
        url: str | None = str(first)
        for _ in range(_MAX_PAGES):
            # The token must not follow a link to another host.
            if url is None or httpx2.URL(url).netloc != first.netloc:
                return
            page, url = self._request("GET", url, {})
            yield from page

    def _request(self, method: str, url: str, body: dict[str, object]) -> tuple[Any, str | None]:
        """Call `_send`, and retry after a rate limit or a failure that may be temporary."""
        for attempt in range(1, _ATTEMPTS):
            try:
                return self._send(method, url, body)
            except ApiFailed as error:
                wait = error.retry_seconds
                # A second POST could make a duplicate, so its caller checks first.
                if wait is None and error.may_have_worked and method != "POST":
                    wait = attempt / 2
                if wait is None or wait > _MAX_WAIT_SECONDS:
                    raise
                sleep(wait)
        return self._send(method, url, body)

    def _send(self, method: str, url: str, body: dict[str, object]) -> tuple[Any, str | None]:
        """Return the response's JSON, and the URL of the next page if there is one."""
        try:
            response = httpx2.request(
                method,
                url,
                headers=self._headers,
                json=body or None,
                timeout=_TIMEOUT_SECONDS,
                follow_redirects=True,  # For a renamed repository. No other host gets the token.
            )
            if not response.is_success:
                raise _refusal(response)
            # This fails on anything else, such as a proxy's sign-in page.
            data = msgspec.json.decode(response.content, type=dict[str, Any] | list[Any])
        except (httpx2.HTTPError, msgspec.DecodeError, ValueError) as error:
            cause = f"{self.url} gave no usable answer ({type(error).__name__})"
            raise ApiFailed(cause, "check GITHUB_API_URL, or try again") from None
        return data, response.links.get("next", {}).get("url")


class _ErrorDetail(msgspec.Struct):
    message: str = ""
    field: str = ""
    code: str = ""


class _ErrorBody(msgspec.Struct):
    message: str
    errors: list[_ErrorDetail | str] | str = []


def _refusal(response: httpx2.Response) -> ApiFailed:
    status, message = response.status_code, _error_message(response)
    wait = _rate_limit_seconds(response, message)
    if wait is not None:
        remedy = f"try again in {wait:,.0f} s"
        return ApiFailed("GitHub's rate limit is used up", remedy, status, wait)
    remedy = _REMEDY_BY_STATUS.get(status, "try again" if status >= 500 else "correct that")
    if "not permitted to create" in message:
        remedy = f"{_ACTIONS_SETTING} in the repository's settings"
    return ApiFailed(f"GitHub answered {status} ({one_line(message, 200)})", remedy, status)


def _error_message(response: httpx2.Response) -> str:
    try:
        body = msgspec.json.decode(response.content, type=_ErrorBody)
    except (msgspec.DecodeError, ValueError):
        return response.reason_phrase
    errors = [body.errors] if isinstance(body.errors, str) else body.errors
    details = [
        error if isinstance(error, str) else error.message or f"{error.field} {error.code}"
        for error in errors
    ]
    return f"{body.message}: {', '.join(details)}" if details else body.message


def _rate_limit_seconds(response: httpx2.Response, message: str) -> float | None:
    """Return how long a rate limit asks the client to wait, or None for any other error."""
    if response.status_code not in (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS):
        return None
    retry_after = response.headers.get("retry-after", "")
    if retry_after.isdigit():
        return int(retry_after)
    reset = response.headers.get("x-ratelimit-reset", "")
    if response.headers.get("x-ratelimit-remaining") == "0" and reset.isdigit():
        return max(0, int(reset) - time()) + 1
    if response.status_code == HTTPStatus.TOO_MANY_REQUESTS or "rate limit" in message:
        return _DEFAULT_WAIT_SECONDS
    return None


class Pull(msgspec.Struct):
    """A pull request."""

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
    """One repository's pull requests and comments. Publishing again updates the earlier ones."""

    def __init__(self, api: Api, project: str) -> None:
        self.project = project
        self._api = api
        self._repo = f"/repos/{project}"
        self._owner = project.partition("/")[0]

    @classmethod
    def of(cls, remote: Address, environ: Mapping[str, str], own: bool) -> Self:
        """Return the client for a remote. `own` is as in `locate`. Raises Stop."""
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
        """Return the branch's open pull request, or else the latest that was closed."""
        head = f"{owner or self._owner}:{branch}"
        found = self._api.items(f"{self._repo}/pulls", head=head, state="all")
        pulls = msgspec.convert(list(found), list[Pull])
        return min(pulls, key=lambda pull: (pull.state != "open", -pull.number), default=None)

    def open_pull(self, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        """Open a pull request, or return the one that a concurrent job opened."""
        fields = {"head": branch, "base": base, "title": title, "body": body, "draft": draft}
        try:
            return msgspec.convert(self._api.call("POST", f"{self._repo}/pulls", **fields), Pull)
        except ApiFailed as error:
            if draft and "Draft pull requests are not supported" in error.message:
                return self.open_pull(
                    branch, base, _LOW_CONFIDENCE_PREFIX + title, body, draft=False
                )
            raced = "already exists" in error.message
            if (raced or error.may_have_worked) and (pull := self.pull_from(branch)):
                return pull
            raise

    def update_pull(self, pull: Pull, title: str, body: str, to_draft: bool) -> None:
        fields = {"body": body}  # The title is left alone, as people edit it.
        if to_draft and not pull.draft and not self._make_draft(pull):
            fields["title"] = _LOW_CONFIDENCE_PREFIX + title
        self._api.call("PATCH", f"{self._repo}/pulls/{pull.number}", **fields)

    def keep_comment(self, number: int, topic: str, body: str, create: bool) -> str | None:
        """Update our comment, or post it if `create` is set, and return its URL.

        Each topic, which is a directory of the repository, has a comment of its own.
        """
        digest = hashlib.sha256(topic.encode(errors="backslashreplace")).hexdigest()[:12]
        marker = f"<!-- repairer {digest} -->\n"
        if comment := self._own_comment(number, marker):
            path = f"{self._repo}/issues/comments/{comment.id}"
            self._api.call("PATCH", path, body=marker + body)
            return comment.html_url
        if not create:
            return None
        try:
            created = self._api.call("POST", self._comments(number), body=marker + body)
        except ApiFailed as error:
            if error.may_have_worked and (comment := self._own_comment(number, marker)):
                return comment.html_url
            raise
        return msgspec.convert(created, _Comment).html_url

    def _own_comment(self, number: int, marker: str) -> _Comment | None:
        """Return our comment with this marker. Anyone can write it, so check the author too."""
        comments = msgspec.convert(list(self._api.items(self._comments(number))), list[_Comment])
        marked = [comment for comment in comments if comment.body.startswith(marker.strip())]
        if not marked:
            return None
        login = self._login()
        for comment in marked:
            if comment.user is None:
                continue
            is_ours = comment.user.login == login if login else comment.user.type == "Bot"
            if is_ours:
                return comment
        return None

    def _login(self) -> str | None:
        """Return the token's user, or None for an app's token, such as a CI job's."""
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
