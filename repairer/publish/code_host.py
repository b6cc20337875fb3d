"""What GitHub and GitLab share: a REST client, and one pull request and comment per failure."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from time import sleep, time
from typing import Any, ClassVar, NamedTuple

import httpx2
import msgspec

from repairer import __version__
from repairer.publish.options import failure
from repairer.stops import Stop, StopReason
from repairer.text import one_line

_ATTEMPTS = 3
_MAX_WAIT_SECONDS = 120
_DEFAULT_WAIT_SECONDS = 60  # What GitHub asks for when a limit names no time.
_TIMEOUT_SECONDS = 30
_MAX_PAGES = 100


class ApiFailed(Stop):
    """A request that the host refused or did not answer."""

    def __init__(
        self, cause: str, remedy: str, status: int = 0, retry_seconds: float | None = None
    ) -> None:
        super().__init__(StopReason.PUBLISH_FAILED, f"{cause}; {remedy}.")
        self.status = status  # 0 if there was no answer.
        self.retry_seconds = retry_seconds  # How long a rate limit asks the client to wait.

    @property
    def may_have_worked(self) -> bool:
        return self.status == 0 or self.status >= 500


class Api(ABC):
    """A REST client with paging and retries. Its methods raise ApiFailed."""

    name: ClassVar[str]
    url_variable: ClassVar[str]
    follows_redirects: ClassVar[bool]

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self.url = url
        self._headers = {"user-agent": f"repairer/{__version__}", **headers}

    @abstractmethod
    def error_message(self, response: httpx2.Response) -> str:
        """Return the host's own explanation of a refusal."""

    @abstractmethod
    def remedy(self, status: int, message: str) -> str | None:
        """Return what the user can do about a refusal, if anything specific."""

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
                follow_redirects=self.follows_redirects,
            )
            if not response.is_success:
                raise self._refusal(response)
            # This fails on anything else, such as a proxy's sign-in page.
            data = msgspec.json.decode(response.content, type=dict[str, Any] | list[Any])
        except (httpx2.HTTPError, msgspec.DecodeError, ValueError) as error:
            cause = f"{self.url} gave no usable answer ({type(error).__name__})"
            raise ApiFailed(cause, f"check {self.url_variable}, or try again") from None
        return data, response.links.get("next", {}).get("url")

    def _refusal(self, response: httpx2.Response) -> ApiFailed:
        status, message = response.status_code, self.error_message(response)
        wait = _rate_limit_seconds(response, message)
        if wait is not None:
            remedy = f"try again in {wait:,.0f} s"
            return ApiFailed(f"{self.name}'s rate limit is used up", remedy, status, wait)
        remedy = self.remedy(status, message) or ("try again" if status >= 500 else "correct that")
        cause = f"{self.name} answered {status} ({one_line(message, 200)})"
        return ApiFailed(cause, remedy, status)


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


def require_token(token: str, variable: str) -> str:
    """Return the token. Raises Stop if it is missing, or cannot be sent in a header."""
    if not token or not token.isascii() or not token.isprintable():
        raise failure(f"--pr and --comment need an access token; set {variable}.")
    return token


class Pull(msgspec.Struct):
    """A pull request, or a merge request. The fields have GitHub's names."""

    number: int
    html_url: str
    state: str = "open"
    draft: bool = False
    title: str = ""
    node_id: str = ""


class Comment(NamedTuple):
    id: int
    url: str


class CodeHost(ABC):
    """One repository's pull requests and comments. Publishing again updates the earlier ones."""

    def __init__(self, api: Api, project: str) -> None:
        self.project = project
        self._api = api

    @abstractmethod
    def head_ref(self, number: int) -> str:
        """Return the ref at which the host keeps a pull request's head."""

    def pull_from(self, branch: str, owner: str | None = None) -> Pull | None:
        """Return the branch's open pull request, or else the latest that was closed.

        `owner` names the fork that holds the branch, if one does.
        """
        pulls = self._pulls_from(branch, owner)
        return min(pulls, key=lambda pull: (pull.state != "open", -pull.number), default=None)

    def open_pull(self, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        """Open a pull request, or return the one that a concurrent job opened."""
        try:
            return self._create_pull(branch, base, title, body, draft)
        except ApiFailed as error:
            raced = error.status == HTTPStatus.CONFLICT or "already exists" in error.message
            if (raced or error.may_have_worked) and (pull := self.pull_from(branch)):
                return pull
            raise

    @abstractmethod
    def update_pull(self, pull: Pull, title: str, body: str, to_draft: bool) -> None:
        """Replace the description. The title is left alone if it can be, as people edit it."""

    def keep_comment(self, number: int, topic: str, body: str, create: bool) -> str | None:
        """Update our comment, or post it if `create` is set, and return its URL.

        Each topic, which is a directory of the repository, has a comment of its own.
        """
        digest = hashlib.sha256(topic.encode(errors="backslashreplace")).hexdigest()[:12]
        marker = f"<!-- repairer {digest} -->"
        body = f"{marker}\n{body}"
        if comment := self._own_comment(number, marker):
            self._edit_comment(number, comment, body)
            return comment.url
        if not create:
            return None
        try:
            return self._create_comment(number, body).url
        except ApiFailed as error:
            if error.may_have_worked and (comment := self._own_comment(number, marker)):
                return comment.url
            raise

    @abstractmethod
    def _pulls_from(self, branch: str, owner: str | None) -> list[Pull]: ...

    @abstractmethod
    def _create_pull(self, branch: str, base: str, title: str, body: str, draft: bool) -> Pull: ...

    @abstractmethod
    def _own_comment(self, number: int, marker: str) -> Comment | None:
        """Return our comment with this marker. Anyone can write it, so check the author too."""

    @abstractmethod
    def _create_comment(self, number: int, body: str) -> Comment: ...

    @abstractmethod
    def _edit_comment(self, number: int, comment: Comment, body: str) -> None: ...
