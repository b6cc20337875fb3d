"""Merge requests and their notes on GitLab, through its REST API."""

import re
from urllib.parse import quote

import httpx2
import msgspec

from repairer.publish.code_host import Api, CodeHost, Comment, Pull, require_token

_REMEDY_BY_STATUS = {
    301: "the project has moved, so update the remote's URL",
    401: "set GITLAB_TOKEN to an access token that is valid there",
    403: "give the token the `api` scope and the Developer role",
    404: "check the project's path, and that the token can see it",
}
_DRAFT_PREFIX = "Draft: "
_OPEN_STATES = ("opened", "locked")  # A request is locked while it is being merged.


class _MergeRequest(msgspec.Struct):
    iid: int
    web_url: str
    title: str = ""
    state: str = "opened"
    draft: bool = False
    source_project_id: int | None = None
    target_project_id: int | None = None

    def as_pull(self) -> Pull:
        state = "open" if self.state in _OPEN_STATES else "closed"
        return Pull(self.iid, self.web_url, state, self.draft, self.title)


class _User(msgspec.Struct):
    id: int


class _Note(msgspec.Struct):
    id: int
    body: str = ""
    author: _User | None = None


class _ErrorBody(msgspec.Struct):
    message: str | list[str] | dict[str, list[str]] = ""  # The last is by the invalid field.
    error: str = ""


def without_quick_actions(text: str) -> str:
    """Indent each line that starts with a slash, which GitLab would run, such as `/merge`.

    Code blocks are no exception, because older releases of GitLab misread where they end.
    """
    return re.sub(r"^/", " /", text.replace("\r", ""), flags=re.MULTILINE)


class GitLabApi(Api):
    name = "GitLab"
    url_variable = "CI_API_V4_URL or GITLAB_HOST"
    follows_redirects = False  # The token's header would follow one to another host.

    def __init__(self, url: str, token: str) -> None:
        super().__init__(url, {"private-token": require_token(token, "GITLAB_TOKEN")})

    def error_message(self, response: httpx2.Response) -> str:
        try:
            body = msgspec.json.decode(response.content, type=_ErrorBody)
        except (msgspec.DecodeError, ValueError):
            return response.reason_phrase
        if isinstance(body.message, dict):
            return "; ".join(f"{field} {', '.join(texts)}" for field, texts in body.message.items())
        if isinstance(body.message, list):
            return "; ".join(body.message)
        return body.message or body.error

    def remedy(self, status: int, message: str) -> str | None:
        return _REMEDY_BY_STATUS.get(status)


class GitLab(CodeHost):
    def __init__(self, api: Api, project: str) -> None:
        super().__init__(api, project)
        self._requests = f"/projects/{quote(project, safe='')}/merge_requests"

    def head_ref(self, number: int) -> str:
        return f"refs/merge-requests/{number}/head"

    def update_pull(self, pull: Pull, title: str, body: str, to_draft: bool) -> None:
        fields = {"description": without_quick_actions(body)}
        if to_draft and not pull.draft:
            fields["title"] = _DRAFT_PREFIX + (pull.title or title)
        self._api.call("PUT", f"{self._requests}/{pull.number}", **fields)

    def _pulls_from(self, branch: str, owner: str | None) -> list[Pull]:
        if owner:
            return []  # The API cannot search by fork. A fork's pipeline is given the number.
        found = self._api.items(self._requests, source_branch=branch, state="all")
        return [
            request.as_pull()
            for request in msgspec.convert(list(found), list[_MergeRequest])
            # Anyone can give a branch of a fork the same name.
            if request.source_project_id == request.target_project_id
        ]

    def _create_pull(self, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        created = self._api.call(
            "POST",
            self._requests,
            source_branch=branch,
            target_branch=base,
            title=_DRAFT_PREFIX + title if draft else title,
            description=without_quick_actions(body),
            remove_source_branch=True,
        )
        return msgspec.convert(created, _MergeRequest).as_pull()

    def _own_comment(self, number: int, marker: str) -> Comment | None:
        notes = msgspec.convert(list(self._api.items(self._notes(number))), list[_Note])
        marked = [note for note in notes if note.body.startswith(marker)]
        if not marked:
            return None
        user = msgspec.convert(self._api.call("GET", "/user"), _User)
        return next((self._comment(number, note) for note in marked if note.author == user), None)

    def _create_comment(self, number: int, body: str) -> Comment:
        created = self._api.call("POST", self._notes(number), body=without_quick_actions(body))
        return self._comment(number, msgspec.convert(created, _Note))

    def _edit_comment(self, number: int, comment: Comment, body: str) -> None:
        path = f"{self._notes(number)}/{comment.id}"
        self._api.call("PUT", path, body=without_quick_actions(body))

    def _comment(self, number: int, note: _Note) -> Comment:
        """Return the note with its URL, which the API does not give."""
        site = self._api.url.removesuffix("/api/v4")
        return Comment(note.id, f"{site}/{self.project}/-/merge_requests/{number}#note_{note.id}")

    def _notes(self, number: int) -> str:
        return f"{self._requests}/{number}/notes"
