"""An enterprise GitHub on loopback: the REST calls that publishing makes, and git over HTTP."""

import base64
import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

TOKEN = "ghs_loopback0123456789abcdef"
PROJECT = "acme/shapes"
BOT = {"login": "github-actions[bot]", "type": "Bot"}
_REPO = f"/api/v3/repos/{PROJECT}"


def refusal(status, message, **headers):
    return status, {"message": message}, {k.replace("_", "-"): v for k, v in headers.items()}


def _invalid(message):
    errors = [{"resource": "PullRequest", "code": "custom", "message": message}]
    return 422, {"message": "Validation Failed", "errors": errors}, {}


class Hub(ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.bare = root, root / f"{PROJECT}.git"
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pulls, self.comments, self.requests = [], [], []
        self.faults = []  # (method, answer): each answers the next such request in its place.
        self.lose_next_answer = False
        self.user = None  # Whose token it is; None for a job's own.
        self.has_drafts = self.may_push = True
        self.git_token = TOKEN
        self.environ = {"GITHUB_API_URL": f"{self.url}/api/v3", "GITHUB_TOKEN": TOKEN}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def accepts(self, headers):
        return headers["Authorization"] == f"token {TOKEN}"

    def add_pull(self, head, owner="acme", **fields):
        number = len(self.pulls) + 1
        url = f"https://git.example/{PROJECT}/pull/{number}"
        pull = {"number": number, "html_url": url, "state": "open", "node_id": f"PR{number}"}
        self.pulls.append(pull | {"head": f"{owner}:{head}"} | fields)
        return self.pulls[-1]

    def add_comment(self, number, body, user):
        key = len(self.comments) + 1
        url = f"https://git.example/{PROJECT}/pull/{number}#issuecomment-{key}"
        self.comments.append({"id": key, "html_url": url, "on": number, "body": body, "user": user})
        return self.comments[-1]

    def answer(self, method, path, query, body):
        if self.faults and self.faults[0][0] == method:
            return self.faults.pop(0)[1]
        if len(body.get("body", "")) > 65_536:
            return _invalid("Body is too long (maximum is 65536 characters)")
        if path == "/api/v3/user":
            anonymous = refusal(403, "Resource not accessible by integration")
            return (200, self.user, {}) if self.user else anonymous
        if path == "/api/graphql":
            self.pulls[int(body["variables"]["id"][2:]) - 1]["draft"] = True
            return 200, {"data": {}}, {}
        if path == f"{_REPO}/pulls":
            found = [pull for pull in self.pulls if pull["head"] == query.get("head")]
            return self.page(path, query, found) if method == "GET" else self._open(body)
        if found := re.fullmatch(rf"{_REPO}/issues/(\d+)/comments", path):
            if method == "POST":
                return 201, self.add_comment(int(found[1]), body["body"], self.user or BOT), {}
            return self.page(path, query, [c for c in self.comments if c["on"] == int(found[1])])
        if method == "PATCH" and (
            found := re.fullmatch(rf"{_REPO}/(pulls|issues/\w+)/(\d+)", path)
        ):
            item = (self.pulls if found[1] == "pulls" else self.comments)[int(found[2]) - 1]
            item.update(body)
            return 200, item, {}
        return refusal(404, "Not Found")

    def _open(self, body):
        if body["draft"] and not self.has_drafts:
            return _invalid("Draft pull requests are not supported in this repository.")
        if any(p["head"] == f"acme:{body['head']}" and p["state"] == "open" for p in self.pulls):
            return _invalid(f"A pull request already exists for acme:{body['head']}.")
        assert all((self.bare / "refs/heads" / body[end]).exists() for end in ("head", "base"))
        return 201, self.add_pull(**body), {}

    def page(self, path, query, items):
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        following = f'<{self.url}{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        headers = {"Link": following} if len(items) > page * size else {}
        return 200, items[(page - 1) * size : page * size], headers


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def serve(self):
        hub, url = self.server, urlsplit(self.path)
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not url.path.startswith("/api/"):
            return self._git(url, data)
        hub.requests.append((self.command, url.path))
        status, answer, headers = refusal(401, "Bad credentials")
        if hub.accepts(self.headers):
            query, body = dict(parse_qsl(url.query)), json.loads(data or "{}")
            status, answer, headers = hub.answer(self.command, url.path, query, body)
        if self.command == "POST" and hub.lose_next_answer:
            hub.lose_next_answer = False
            status, answer, headers = refusal(502, "Bad Gateway")
        headers = {"Content-Type": "application/json; charset=utf-8"} | headers
        return self._send(status, headers, json.dumps(answer).encode())

    do_GET = do_POST = do_PATCH = do_PUT = serve

    def _git(self, url, data):
        hub = self.server
        login = base64.b64encode(f"x-access-token:{hub.git_token}".encode()).decode()
        if [h.split()[-1] for h in self.headers.get_all("Authorization", ())] != [login]:
            return self._send(401, {"WWW-Authenticate": 'Basic realm="GitHub"'}, b"")
        if "receive-pack" in self.path and not hub.may_push:
            return self._send(403, {"Content-Type": "text/plain"}, b"Write access not granted.")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(hub.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "bot",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=data, env=env, capture_output=True)
        head, _, body = output.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self._send(int(headers.pop("Status", "200")[:3]), headers, body)

    def _send(self, status, headers, body):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
