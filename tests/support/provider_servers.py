"""The scripted server of `messages_server.py`, as each provider's SDK expects to find it.

Each takes the same scripts, and keeps its requests in the Messages API's form. Its `environ` holds
explicit fake credentials, so that no library goes looking for real ones.
"""

import base64
import json
import os
import re
import struct
import zlib
from urllib.parse import unquote

from tests.support import messages_rules as rules
from tests.support.messages_server import KEY, Error, Handler, MessagesServer, halves, too_long

PROVIDER_PREFIXES = ("ANTHROPIC_", "OPENAI_", "AWS_", "GOOGLE_", "CLOUD_ML_")

# Should a test lack a credential, each library fails at once, and asks no metadata service.
_NO_CREDENTIAL_SEARCH = {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "GOOGLE_APPLICATION_CREDENTIALS": "/nonexistent/credentials.json",
    "NO_GCE_CHECK": "true",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}
_NOT_FOUND = Error(404, "not_found_error", "Not found")
_BAD_KEY = Error(401, "authentication_error", "Invalid key")


class _CloudServer(MessagesServer):
    """A cloud's own address and credentials, in front of the Messages API."""

    route = ""  # A pattern for the path, which may name the model.

    def __init__(self, script, **options):
        super().__init__(script, **options)
        self.environ = _NO_CREDENTIAL_SEARCH | self.variables()

    def _refusal(self, path, headers, body):
        route = re.fullmatch(self.route, unquote(path))
        if not route:
            return _NOT_FOUND
        if not self.is_authorised(headers):
            return _BAD_KEY
        if "cache_control" in body or any("strict" in tool for tool in body.get("tools", ())):
            return Error(400, "invalid_request_error", "Extra inputs are not permitted")
        body.pop("anthropic_version", None)
        body.update(route.groupdict(), stream=True)
        return super()._refusal("/v1/messages", {"Authorization": f"Bearer {KEY}"}, body)

    def is_authorised(self, headers):
        return headers.get("Authorization") == f"Bearer {KEY}"


class _BedrockHandler(Handler):
    def _send_error(self, error):
        self._send_json(error, {"message": error.message})

    def _event(self, kind, **fields):
        if kind == "error":
            headers = {":message-type": "exception", ":exception-type": "throttlingException"}
            payload = {"message": fields["error"]["message"]}
        else:
            headers = {":message-type": "event", ":event-type": "chunk"}
            event = json.dumps({"type": kind, **fields}).encode()
            payload = {"bytes": base64.b64encode(event).decode()}
        self._chunk(_aws_frame(headers, json.dumps(payload).encode()))


def _aws_frame(headers, payload):
    """Return one message of AWS's binary event stream, with headers of the string type."""
    head = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    prelude = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + payload
    return message + struct.pack(">I", zlib.crc32(message))


class BedrockServer(_CloudServer):
    handler = _BedrockHandler
    route = r"/model/global\.anthropic\.(?P<model>[^/]+)/invoke-with-response-stream"

    def variables(self):
        return {
            "ANTHROPIC_BEDROCK_BASE_URL": self.url,
            "AWS_BEARER_TOKEN_BEDROCK": KEY,
            "AWS_REGION": "us-east-1",
        }


class SignedBedrockServer(BedrockServer):
    """Bedrock with an access key, with which botocore signs each request."""

    def variables(self):
        return {
            "ANTHROPIC_BEDROCK_BASE_URL": self.url,
            "AWS_ACCESS_KEY_ID": "AKIDLOOPBACK",
            "AWS_SECRET_ACCESS_KEY": "loopback-secret-key",
            "AWS_SESSION_TOKEN": KEY,
            "AWS_REGION": "us-east-1",
        }

    def is_authorised(self, headers):
        is_signed = headers["Authorization"].startswith("AWS4-HMAC-SHA256 Credential=AKIDLOOPBACK/")
        return is_signed and headers["X-Amz-Security-Token"] == KEY


class VertexServer(_CloudServer):
    route = (
        "/v1/projects/a-project/locations/global/publishers/anthropic/models/"
        "(?P<model>[^/]+):streamRawPredict"
    )

    def variables(self):
        return {
            "ANTHROPIC_VERTEX_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_VERTEX_PROJECT_ID": "a-project",
            "CLOUD_ML_REGION": "global",
            "ANTHROPIC_CUSTOM_HEADERS": f"Authorization: Bearer {KEY}",
        }


class FoundryServer(_CloudServer):
    route = "/anthropic/v1/messages"

    def variables(self):
        return {
            "ANTHROPIC_FOUNDRY_BASE_URL": f"{self.url}/anthropic",
            "ANTHROPIC_FOUNDRY_API_KEY": KEY,
        }

    def is_authorised(self, headers):
        return headers.get("x-api-key") == KEY


_FINISH_REASON_BY_STOP_REASON = {"max_tokens": "length", "refusal": "content_filter"}


class _ChatHandler(Handler):
    def _send_error(self, error):
        code = error.error_code.replace("enforced_spend_limit_reached", "insufficient_quota")
        param = "max_tokens" if code == "unsupported_parameter" else None
        inner = {"message": error.message, "type": error.type, "code": code or None, "param": param}
        self._send_json(error, {"error": inner})

    def _stream(self, request, reply):
        body = request.body
        if reply.before:
            reply.before()
        prompt = rules.tokens(block for _, block in rules.prompt_parts(body))
        cached = prompt // 2 if len(body["messages"]) > 1 else 0
        output = min(reply.output_tokens or rules.tokens(reply.blocks) + 1, body["max_tokens"])
        request.usage = {
            "input_tokens": prompt - cached,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": output,
        }
        self._head(200, "text/event-stream", {"Transfer-Encoding": "chunked"})
        self._delta({"role": "assistant", "content": None})
        if reply.during:
            reply.during()
        for index, block in enumerate(reply.blocks):
            self._block(index, block, f"call_{len(body['messages'])}_{index}")
        if reply.fault:
            return self._fail(request, reply.fault)
        uses_tool = any(block["type"] == "tool_use" for block in reply.blocks)
        reason = _FINISH_REASON_BY_STOP_REASON.get(reply.stop_reason)
        self._delta({}, reason or ("tool_calls" if uses_tool else "stop"))
        if self.server.owner.reports_usage and body["stream_options"]["include_usage"]:
            usage = {"prompt_tokens": prompt, "completion_tokens": output}
            details = {"prompt_tokens_details": {"cached_tokens": cached}}
            self._event("chunk", choices=[], usage=usage | details)
        self._chunk(b"data: [DONE]\n\n")
        return self._chunk(b"")

    def _block(self, index, block, tool_id):
        if block["type"] == "delta":  # Exactly what some server sends.
            self._delta(block["delta"])
        elif block["type"] == "text":
            for part in halves(block["text"]):
                self._delta({"content": part})
        else:
            start = {"id": tool_id, "type": "function", "function": {"name": block["name"]}}
            parts = [{"function": {"arguments": p}} for p in halves(json.dumps(block["input"]))]
            for part in (start, *parts):
                self._delta({"tool_calls": [{"index": index, **part}]})

    def _delta(self, delta, finish_reason=None):
        self._event("chunk", choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _event(self, kind, **fields):
        self._chunk(f"data: {json.dumps(fields)}\n\n".encode())


class ChatServer(MessagesServer):
    """OpenAI's Chat Completions API. `sent` holds the requests as they arrived."""

    handler = _ChatHandler

    def __init__(self, script, *, key=KEY, limit="max_tokens", reports_usage=True, **options):
        super().__init__(script, **options)
        self.sent = []
        self.reports_usage = reports_usage
        self._key = key
        self._limit = limit
        self.environ = _NO_CREDENTIAL_SEARCH | {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": key,
        }

    def _refusal(self, path, headers, body):
        if path != "/v1/chat/completions" or body["model"] not in self._models:
            return _NOT_FOUND
        if self._key and headers.get("Authorization") != f"Bearer {self._key}":
            return _BAD_KEY
        if self._limit not in body:
            message = f"Unsupported parameter. Use '{self._limit}' instead."
            return Error(400, "invalid_request_error", message, "unsupported_parameter")
        if problem := next(_chat_objections(body), None):
            return Error(400, "invalid_request_error", problem)
        self.sent.append(dict(body))
        system, *turns = body["messages"]
        body.update(system=system["content"], max_tokens=body[self._limit])
        body["messages"] = [_as_message(turn) for turn in turns]
        if rules.tokens(block for _, block in rules.prompt_parts(body)) > self._context_tokens:
            return too_long()
        return None


def _chat_objections(body):
    known = {"model", "messages", "tools", "stream", "stream_options", "reasoning_effort"}
    for name in body.keys() - known - {"max_tokens", "max_completion_tokens"}:
        yield f"Unknown parameter: {name}"
    for tool in body.get("tools", ()):
        if tool["type"] != "function" or not {"name", "parameters"} <= tool["function"].keys():
            yield "tools: not a function"
    unanswered = []
    for message in body["messages"]:
        if not isinstance(message["content"], str):
            yield "messages: this server takes only a string as content"
        if message["role"] == "tool":
            if not unanswered or unanswered.pop(0) != message["tool_call_id"]:
                yield "messages: a tool message must answer a tool call"
        elif unanswered:
            yield "messages: each tool call must be followed by its tool message"
        for call in message.get("tool_calls", ()):
            json.loads(call["function"]["arguments"])
            unanswered.append(call["id"])


def _as_message(turn):
    role = "assistant" if turn["role"] == "assistant" else "user"
    return {"role": role, "content": turn["content"]}
