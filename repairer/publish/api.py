"""Requests to GitHub's REST API: paging, rate limits and what its refusals mean."""

from collections.abc import Iterator
from http import HTTPStatus
from time import sleep, time
from typing import Any

import gidgethub
import httpx2
from gidgethub import sansio

from repairer import __version__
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
