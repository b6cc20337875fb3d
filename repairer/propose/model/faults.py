"""What each error from the SDK means for the search."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

from repairer.text import one_line

if TYPE_CHECKING:
    from anthropic import APIStatusError

DEFAULT_MODEL = "claude-opus-5-6"
STAND_IN_MODEL = "claude-opus-5-5"  # The same price, without the need for data retention.

# There is no error code for a full context. These cover Anthropic, llama.cpp, vLLM and proxies.
_OVERFLOW = re.compile(r"too long|context[ _](size|length|window|limit)|maximum context", re.I)
_BILLING = re.compile(r"credit balance|usage limit|spend(ing)? limit", re.I)


class ApiErrorKind(Enum):
    TRANSIENT = auto()  # Worth another attempt.
    UNREACHABLE = auto()  # Likewise, but if it lasts the model is lost.
    OVERFLOW = auto()  # A smaller prompt may do.
    REJECTED = auto()  # This request will never do.
    FATAL = auto()  # No request will.


@dataclass(frozen=True)
class ApiError:
    kind: ApiErrorKind
    message: str  # For REJECTED and FATAL, a whole sentence with the remedy.
    retry_after: float | None = None
    maybe_billed: bool = False  # Even though no reply had started.


def classify(error: Exception, model: str) -> ApiError:
    import anthropic
    import httpx2

    if isinstance(error, anthropic.APIStatusError):
        return _from_status(error, model)
    if isinstance(error, anthropic.APIConnectionError):
        cause = error.__cause__
        # The SDK refuses a key with a line break itself. httpx2's message would quote the header.
        if isinstance(cause, httpx2.LocalProtocolError) or "control character" in str(error):
            return _bad_setup("a header holds a character that HTTP forbids")
        reason = one_line(str(cause or error)).rstrip(".")
        unsent = httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.UnsupportedProtocol
        if isinstance(cause, unsent | httpx2.ProxyError):
            return ApiError(ApiErrorKind.UNREACHABLE, reason)
        return ApiError(
            ApiErrorKind.TRANSIENT, f"the connection broke: {reason}", maybe_billed=True
        )
    if isinstance(error, anthropic.AnthropicError | httpx2.InvalidURL | UnicodeError | TypeError):
        return _bad_setup(one_line(str(error), 200).rstrip("."))
    return ApiError(
        ApiErrorKind.TRANSIENT, f"the reply was malformed: {one_line(repr(error))}", None, True
    )


def _bad_setup(reason: str) -> ApiError:
    remedy = "check ANTHROPIC_API_KEY and ANTHROPIC_BASE_URL"
    return ApiError(
        ApiErrorKind.FATAL, f"The model's client could not be set up ({reason}); {remedy}."
    )


def _from_status(error: "APIStatusError", model: str) -> ApiError:
    status = error.status_code
    said = one_line(str(error.api_message or error.message), 200).rstrip(".")
    capped = "spend_limit" in (error.error_code or "") or error.type == "billing_error"
    if capped or status == 402 or (status == 400 and _BILLING.search(said)):
        remedy = "raise the limit or add credit in the account's console"
        return ApiError(
            ApiErrorKind.FATAL, f"The account has reached its spend limit ({said}); {remedy}."
        )
    if status == 401:
        remedy = "set ANTHROPIC_API_KEY to a valid one"
        return ApiError(
            ApiErrorKind.FATAL, f"The model's endpoint refused the key ({said}); {remedy}."
        )
    if status == 413 or (status != 429 and _OVERFLOW.search(said)):
        return ApiError(ApiErrorKind.OVERFLOW, said)
    if status in (403, 404) or "retention" in said.lower():
        stand_in = model == DEFAULT_MODEL or "retention" in said.lower()
        remedy = f"use --model {STAND_IN_MODEL}" if stand_in else "name another with --model"
        if status == 404:
            remedy += ", or check ANTHROPIC_BASE_URL"
        return ApiError(
            ApiErrorKind.FATAL, f"{model} is not open to this account ({said}); {remedy}."
        )
    if status in (200, 408, 409, 429) or status >= 500:  # 200 is an error in mid-stream.
        where = "in mid-stream" if status == 200 else f"status {status}"
        return ApiError(ApiErrorKind.TRANSIENT, f"{said}, {where}", _retry_after(error))
    remedy = "check --model, --effort and ANTHROPIC_BASE_URL"
    return ApiError(ApiErrorKind.REJECTED, f"{model} refused the request ({said}); {remedy}.")


def _retry_after(error: "APIStatusError") -> float | None:
    for header, seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = error.response.headers.get(header, "")
        if re.fullmatch(r"\d+(\.\d*)?", value):
            return float(value) * seconds
    return None
