"""Pull requests and comments on GitHub, through its REST API."""

import httpx2
import msgspec

from repairer.publish.code_host import Api, ApiFailed, CodeHost, Comment, Pull, require_token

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


class _ErrorDetail(msgspec.Struct):
    message: str = ""
    field: str = ""
    code: str = ""


class _ErrorBody(msgspec.Struct):
    message: str
    errors: list[_ErrorDetail | str] | str = []


class _User(msgspec.Struct):
    login: str
    type: str = "User"


class _Comment(msgspec.Struct):
    id: int
    html_url: str
    body: str = ""
    user: _User | None = None


class GitHubApi(Api):
    name = "GitHub"
    url_variable = "GITHUB_API_URL"
    follows_redirects = True  # For a renamed repository. No other host gets the token.

    def __init__(self, url: str, token: str) -> None:
        login = f"token {require_token(token, 'GITHUB_TOKEN')}"
        super().__init__(url, {"accept": "application/vnd.github.v3+json", "authorization": login})

    def error_message(self, response: httpx2.Response) -> str:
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

    def remedy(self, status: int, message: str) -> str | None:
        if "not permitted to create" in message:
            return f"{_ACTIONS_SETTING} in the repository's settings"
        return _REMEDY_BY_STATUS.get(status)


class GitHub(CodeHost):
    def __init__(self, api: Api, project: str) -> None:
        super().__init__(api, project)
        self._repo = f"/repos/{project}"
        self._owner = project.partition("/")[0]

    def head_ref(self, number: int) -> str:
        return f"refs/pull/{number}/head"

    def update_pull(self, pull: Pull, title: str, body: str, to_draft: bool) -> None:
        fields = {"body": body}
        if to_draft and not pull.draft and not self._make_draft(pull):
            fields["title"] = _LOW_CONFIDENCE_PREFIX + title
        self._api.call("PATCH", f"{self._repo}/pulls/{pull.number}", **fields)

    def _pulls_from(self, branch: str, owner: str | None) -> list[Pull]:
        head = f"{owner or self._owner}:{branch}"
        found = self._api.items(f"{self._repo}/pulls", head=head, state="all")
        return msgspec.convert(list(found), list[Pull])

    def _create_pull(self, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        fields = {"head": branch, "base": base, "title": title, "body": body, "draft": draft}
        try:
            return msgspec.convert(self._api.call("POST", f"{self._repo}/pulls", **fields), Pull)
        except ApiFailed as error:
            if draft and "Draft pull requests are not supported" in error.message:
                return self._create_pull(branch, base, _LOW_CONFIDENCE_PREFIX + title, body, False)
            raise

    def _create_comment(self, number: int, body: str) -> Comment:
        answer = self._api.call("POST", self._comments(number), body=body)
        created = msgspec.convert(answer, _Comment)
        return Comment(created.id, created.html_url)

    def _edit_comment(self, number: int, comment: Comment, body: str) -> None:
        self._api.call("PATCH", f"{self._repo}/issues/comments/{comment.id}", body=body)

    def _own_comment(self, number: int, marker: str) -> Comment | None:
        comments = msgspec.convert(list(self._api.items(self._comments(number))), list[_Comment])
        marked = [comment for comment in comments if comment.body.startswith(marker)]
        if not marked:
            return None
        login = self._login()
        for comment in marked:
            if comment.user is None:
                continue
            is_ours = comment.user.login == login if login else comment.user.type == "Bot"
            if is_ours:
                return Comment(comment.id, comment.html_url)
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
