"""What the real Messages API refuses, and how it counts and caches a prompt."""

import hashlib
import json

MODELS = (
    "claude-opus-5-6",
    "claude-sonnet-5-6",
    "claude-haiku-5-5",
    "claude-fable-5-2",
    "claude-opus-5-5",
    "claude-sonnet-5-5",
)
FIELDS = {
    "model",
    "max_tokens",
    "messages",
    "system",
    "tools",
    "tool_choice",
    "stream",
    "thinking",
    "output_config",
    "cache_control",
    "metadata",
    "stop_sequences",
}
EFFORTS = ("low", "medium", "high", "xhigh", "max")
CHARS_PER_TOKEN = 3
CACHE_MINIMUM_TOKENS = 512
CACHE_LOOK_BACK = 20


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def prompt_parts(body):
    """Return the prompt in the order in which it is cached, as (role, block)."""
    parts = [("tool", tool) for tool in body.get("tools", ())]
    parts += [("system", block) for block in blocks_of(body.get("system", []))]
    for message in body["messages"]:
        parts += [(message["role"], block) for block in blocks_of(message["content"])]
    return parts


def digest(parts):
    bare = [(role, {k: v for k, v in b.items() if k != "cache_control"}) for role, b in parts]
    return hashlib.sha256(json.dumps(bare, sort_keys=True).encode()).hexdigest()


def signature(parts, thinking):
    """Return a hash that binds a thinking block to its text and to all that came before it."""
    return digest([*parts, ("assistant", {"thinking": thinking})])


def tokens(blocks):
    def chars(value):
        if isinstance(value, dict):
            unbilled = ("cache_control", "signature", "type")
            return sum(chars(item) for key, item in value.items() if key not in unbilled)
        return sum(map(chars, value)) if isinstance(value, list) else len(str(value))

    return -(-chars(list(blocks)) // CHARS_PER_TOKEN)


def breakpoints(body):
    parts = prompt_parts(body)
    marked = [index + 1 for index, (_, block) in enumerate(parts) if "cache_control" in block]
    return [*marked, len(parts)] if "cache_control" in body else marked


def prompt_usage(body, cache):
    """Return the input side of `usage`, and the entries that this request writes to the cache."""
    parts = prompt_parts(body)

    def size(end):
        return tokens(block for _, block in parts[:end])

    def key(end):
        settings = [body.get(name) for name in ("tool_choice", "thinking", "output_config")]
        in_messages = parts[end - 1][0] in ("user", "assistant")
        return body["model"], json.dumps(settings) if in_messages else "", digest(parts[:end])

    ends = [end for end in breakpoints(body) if size(end) >= CACHE_MINIMUM_TOKENS]
    near = {n for end in ends for n in range(max(1, end - CACHE_LOOK_BACK), end + 1)}
    read = size(max((end for end in near if key(end) in cache), default=0))
    cached = size(max(ends, default=0))
    usage = {
        "input_tokens": size(len(parts)) - cached,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": cached - read,
    }
    return usage, {key(end) for end in ends}


def objection(body):
    """Return why the request gets a 400, or None."""
    checks = (_parameters, _turns, _tool_pairs, _blocks, _schemas)
    return next((problem for check in checks for problem in check(body)), None)


def _parameters(body):
    for name in sorted(body.keys() - FIELDS):
        yield f"{name}: Extra inputs are not permitted"
    if not 1 <= body.get("max_tokens", 0) <= 128_000:
        yield "max_tokens: must be between 1 and 128000"
    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        yield "tool_choice: this model does not support forced tool use"
    if body.get("thinking", {"type": "adaptive"})["type"] != "adaptive":
        yield "thinking.type: this model supports only adaptive thinking"
    if body.get("output_config", {}).get("effort", "medium") not in EFFORTS:
        yield "output_config.effort: not a known level"


def _turns(body):
    messages = body.get("messages")
    if not messages or messages[0]["role"] != "user":
        yield "messages: the first message must use the user role"
    elif messages[-1]["role"] != "user":
        yield "messages: this model does not support assistant prefill"
    elif not all(message["content"] for message in messages):
        yield "messages: all messages must have non-empty content"


def _tool_pairs(body):
    asked = []
    for message in body["messages"]:
        blocks = blocks_of(message["content"])
        answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(answered) != sorted(asked):
            yield "messages: each tool_use needs one tool_result in the next message"
        if any(block["type"] != "tool_result" for block in blocks[: len(answered)]):
            yield "messages: tool_result blocks must come first"
        asked = [block["id"] for block in blocks if block["type"] == "tool_use"]


def _blocks(body):
    parts = prompt_parts(body)
    if len(breakpoints(body)) > 4:
        yield "A maximum of 4 blocks with cache_control may be provided"
    for index, (role, block) in enumerate(parts):
        kind = block.get("type")
        if kind == "text" and not block["text"].strip():
            yield "messages: text content blocks must be non-empty"
        if kind == "text" and block.keys() - {"type", "text", "cache_control", "citations"}:
            yield "messages: Extra inputs are not permitted in a text block"
        if kind == "tool_result" and block.get("is_error") and not block.get("content"):
            yield "messages: content cannot be empty if is_error is true"
        if kind == "thinking" and block["signature"] != signature(parts[:index], block["thinking"]):
            yield "messages: a thinking block, or what came before it, was modified"
        if kind == "tool_use" and role == "assistant" and parts[index - 1][0] != "assistant":
            yield "messages: the thinking block before a tool_use must be passed back"


def _schemas(body):
    for tool in body.get("tools", ()):
        if tool.get("strict"):
            yield from _strict(tool["input_schema"])
    if output_format := body.get("output_config", {}).get("format"):
        yield from _strict(output_format["schema"])


def _strict(schema):
    unsupported = {"oneOf", "not", "nullable", "minimum", "maximum", "minLength", "maxLength"}
    for keyword in sorted(unsupported & schema.keys()):
        yield f"schema: {keyword} is not supported"
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        yield "schema: additionalProperties must be false"
    if schema.get("minItems", 0) > 1:
        yield "schema: minItems must be 0 or 1"
    if schema.get("$ref") == "#":
        yield "schema: recursion is not supported"
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    children += schema.get("anyOf", ())
    if "items" in schema:
        children.append(schema["items"])
    for child in children:
        yield from _strict(child)
