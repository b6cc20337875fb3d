"""One pull request and one comment for a failure, however often it is published."""

import hashlib
from collections.abc import Mapping
from typing import Self

import msgspec

from repairer.publish.api import Api, ApiFailed
from repairer.publish.hosts import Address, locate
from repairer.publish.options import failure
from repairer.publish.tokens import github_token

_TO_DRAFT = (
    "mutation($id: ID!) { convertPullRequestToDraft(input: {pullRequestId: $id}) "
    "{ clientMutationId } }"
)
_NOT_A_DRAFT = "[low confidence] "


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
