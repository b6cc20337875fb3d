"""A scripted Messages API on loopback, for the real SDK to talk to.

    script = [submit("calc.py", "a - b", "a * b"), overloaded(), "a reply in plain text"]
    with MessagesServer(script) as server:
        subprocess.run([...], env={**os.environ, **server.environ})
    assert "a * b" in server.requests[1].text

A script is a list of steps, or one function from a `Received` to a step. A step is text, a
`Reply`, an `Error`, or such a function. A request that the real API would refuse takes no step,
and is kept in `server.refused`. A list that has run out repeats its last step.
"""

import json
import select
import threading
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import messages_rules as rules

KEY = "sk-ant-loopback-0123456789abcdef"


@dataclass(frozen=True)
class Reply:
    blocks: tuple = ()
    stop_reason: str | None = None  # By default tool_use or end_turn.
    category: str | None = None  # Of a refusal.
    output_tokens: int | None = None  # By default from its length; never over max_tokens.
    # In place of a proper end: "error" event, "early" end, "drop" of the connection, or "hang".
    fault: str = ""
    before: object = None  # Called before the first byte is sent; it may block.
    during: object = None  # Called after the stream has started; it may block.

    def __add__(self, other):
        return replace(self, blocks=self.blocks + other.blocks)

    def but(self, **changes):
        return replace(self, **changes)


@dataclass(frozen=True)
class Error:
    status: int
    type: str
    message: str
    error_code: str = ""
    headers: dict = field(default_factory=dict)


def say(text):
    return Reply(({"type": "text", "text": text},))


def call(tool, /, **arguments):
    return Reply(({"type": "tool_use", "name": tool, "input": arguments},))


def submit(path, old, new, diagnosis="The code was wrong."):
    return call("submit_edits", diagnosis=diagnosis, edits=[{"path": path, "old": old, "new": new}])


def outdated(reason):
    return say(f"TEST_OUTDATED: {reason}")


def refusal(category=None):
    return Reply(stop_reason="refusal", category=category)


def hang():
    """Return a reply that starts, and then sends nothing until the client disconnects."""
    return Reply(fault="hang")


def rate_limited(seconds=0.01):
    return Error(429, "rate_limit_error", "Slow down.", headers={"retry-after": str(seconds)})


def overloaded():
    return Error(529, "overloaded_error", "Overloaded", headers={"retry-after-ms": "10"})


def spend_cap():
    return Error(429, "rate_limit_error", "Limit reached.", "enforced_spend_limit_reached")


def retention_refusal():
    return Error(400, "invalid_request_error", "This model requires 30-day data retention.")


def too_long():
    return Error(400, "invalid_request_error", "prompt is too long: 9000 tokens > 8000 maximum")


@dataclass
class Received:
    body: dict
    headers: str = ""
    usage: dict = field(default_factory=dict)  # What was billed.
    left: threading.Event = field(default_factory=threading.Event)  # The client quit a `hang`.

    @property
    def model(self):
        return self.body["model"]

    @property
    def text(self):
        """All that the user's side has said, tool results included."""
        return _words(m for m in self.body["messages"] if m["role"] == "user")

    @property
    def last(self):
        """The text of the last message."""
        return _words(self.body["messages"][-1:])


class MessagesServer:
    handler = None  # Another protocol's subclass of `Handler`.

    def __init__(self, script, *, models=rules.MODELS, context_tokens=1_000_000):
        self.requests = []
        self.refused = []
        self._steps = [script] if callable(script) else list(script)
        self._models = models
        self._context_tokens = context_tokens
        self._cache = set()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), self.handler or Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.environ = {
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": self.url,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def _refusal(self, path, headers, body):
        if path.partition("?")[0] != "/v1/messages":
            return Error(404, "not_found_error", "Not found")
        if headers.get("Authorization") != f"Bearer {KEY}":
            return Error(401, "authentication_error", "Invalid bearer token")
        if body.get("model") not in self._models:
            return Error(404, "not_found_error", f"model: {body.get('model')}")
        if problem := rules.objection(body):
            return Error(400, "invalid_request_error", problem)
        if not body.get("stream"):
            return Error(400, "invalid_request_error", "This server only streams.")
        if rules.tokens(block for _, block in rules.prompt_parts(body)) > self._context_tokens:
            return too_long()
        return None

    def _step(self, request):
        with self._lock:
            step = self._steps[min(len(self.requests), len(self._steps) - 1)]
            self.requests.append(request)
        step = step(request) if callable(step) else step
        return say(step) if isinstance(step, str) else step


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True  # The client cancelled.

    def do_POST(self):
        owner = self.server.owner
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if error := owner._refusal(self.path, self.headers, body):
            owner.refused.append(error)
            return self._send_error(error)
        request = Received(body, str(self.headers))
        step = owner._step(request)
        return self._send_error(step) if isinstance(step, Error) else self._stream(request, step)

    def _send_error(self, error):
        details = {"details": {"error_code": error.error_code}} if error.error_code else {}
        inner = {"type": error.type, "message": error.message, **details}
        self._send_json(error, {"type": "error", "error": inner})

    def _send_json(self, error, body):
        data = json.dumps(body).encode()
        self._head(error.status, "application/json", {"Content-Length": len(data), **error.headers})
        self.wfile.write(data)

    def _head(self, status, content_type, headers):
        self.send_response(status)
        for name, value in {"Content-Type": content_type, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _stream(self, request, reply):
        owner, body = self.server.owner, request.body
        usage, entries = rules.prompt_usage(body, owner._cache)
        if reply.before:
            reply.before()
        owner._cache |= entries  # Readable only once the response starts.
        output = min(reply.output_tokens or rules.tokens(reply.blocks) + 1, body["max_tokens"])
        request.usage = {**usage, "output_tokens": output}
        self._head(200, "text/event-stream", {"Transfer-Encoding": "chunked"})
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
        message |= {"content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
        self._event("message_start", message=message)
        if reply.during:
            reply.during()
        thought = {"type": "thinking", "signature": rules.signature(rules.prompt_parts(body), "")}
        for index, block in enumerate([thought, *reply.blocks]):
            self._block(index, block, f"toolu_{len(body['messages'])}_{index}")
        if reply.fault:
            return self._fail(request, reply.fault)
        uses_tool = any(block["type"] == "tool_use" for block in reply.blocks)
        delta = {"stop_reason": reply.stop_reason or ("tool_use" if uses_tool else "end_turn")}
        if reply.stop_reason == "refusal":
            delta["stop_details"] = {"type": "refusal", "category": reply.category}
        self._event("message_delta", delta=delta, usage={"output_tokens": output})
        self._event("message_stop")
        return self._chunk(b"")

    def _block(self, index, block, tool_id):
        if block["type"] == "thinking":
            start = {"type": "thinking", "thinking": "", "signature": ""}
            deltas = [{"type": "signature_delta", "signature": block["signature"]}]
        elif block["type"] == "text":
            start = {"type": "text", "text": ""}
            deltas = [{"type": "text_delta", "text": part} for part in halves(block["text"])]
        else:
            start = {**block, "id": tool_id, "input": {}}
            parts = halves(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
        self._event("content_block_start", index=index, content_block=start)
        for delta in deltas:
            self._event("content_block_delta", index=index, delta=delta)
        self._event("content_block_stop", index=index)

    def _fail(self, request, fault):
        self.close_connection = True
        if fault == "error":
            self._event("error", error={"type": "overloaded_error", "message": "Overloaded"})
        if fault in ("error", "early"):
            self._chunk(b"")
        while fault == "hang" and not self.server.owner._closing.is_set():
            if select.select([self.connection], [], [], 0.02)[0]:
                return request.left.set()
        return None

    def _event(self, kind, **fields):
        self._chunk(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _words(messages):
    blocks = [block for message in messages for block in rules.blocks_of(message["content"])]
    return "\n".join(block.get("text") or str(block.get("content", "")) for block in blocks)
