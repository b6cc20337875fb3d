"""Masks secrets in text, and the values of passed variables in all that a sandbox reports."""

import re
from collections.abc import Iterator, Mapping
from html import escape
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from msgspec import Struct, structs

T = TypeVar("T")

URL_LOGIN = re.compile(r"(?<=://)[^/\s]*@")

_SECRET_NAME = re.compile("PASS|PWD|SECRET|TOKEN|KEY|CREDENTIAL", re.IGNORECASE)
_PASSWORD = re.compile(r"://[^/:@]*:([^/]+)@|password=([^\s&]+)", re.IGNORECASE)
# Masking a value such as "1" or "true" would garble every message, and hide nothing.
_MIN_VALUE_CHARS = 6
_MIN_PASSWORD_CHARS = 3
_MIN_LINE_CHARS = 12  # Of one line in a multi-line value, such as a private key.
_MIN_FRAGMENT_CHARS = 6
_ELLIPSIS = re.compile(r"(\.\.\.|…)")
# These name the repository's files and tests, and the host must be able to find them again.
_UNMASKED_FIELDS = (
    "path",
    "function",
    "kind",
    "outcome",
    "lines",
    "files",
    "doctested",
    "excluded",
    "mode",
    "lost",
    "standard_modules",
    "installed_modules",
    "plugin_files",
    "imported",
)


class Masker:
    """Replaces each secret in a text with its label. All of repairer's masking is built on this."""

    def __init__(self, label_by_secret: Mapping[str, str]) -> None:
        self._label_by_secret = label_by_secret
        # A secret may contain another.
        self._longest_first = sorted(label_by_secret, key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._label_by_secret)

    def __call__(self, text: str) -> str:
        secrets = self._secrets_in(text)
        if not secrets:
            return text
        # In one pass, so that no label is mistaken for a secret.
        pattern = "|".join(map(re.escape, secrets))
        return re.sub(pattern, lambda match: self._label_by_secret[match[0]], text)

    def _secrets_in(self, text: str) -> list[str]:
        return [secret for secret in self._longest_first if secret in text]


class VariableMasker(Masker):
    """Replaces each variable's value with `[$NAME]`, even if it is escaped or shortened."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        labels = {}
        for name, value in variables.items():
            labels.update(dict.fromkeys(_spellings(name, value), f"[${name}]"))
        super().__init__(labels)

    def __call__(self, text: str) -> str:
        if self and not any(map(_ELLIPSIS.search, self._secrets_in(text))):
            text = self._mask_fragments(text)
        return super().__call__(text)

    def _mask_fragments(self, text: str) -> str:
        """Mask the two ends of a value that a shortened repr keeps around an ellipsis."""
        pieces = _ELLIPSIS.split(text)
        for index in range(1, len(pieces), 2):
            for value, label in self._label_by_secret.items():
                pieces[index - 1] = _mask_prefix(pieces[index - 1], value, label)
                backwards = _mask_prefix(pieces[index + 1][::-1], value[::-1], label[::-1])
                pieces[index + 1] = backwards[::-1]
        return "".join(pieces)

    def within(self, value: T) -> T:
        """Return a copy of a report with its texts masked. In a test id, only parameters are."""
        masked: Any = value
        if isinstance(value, Struct):
            fields = structs.asdict(value)
            masked = structs.replace(value, **{n: self.field(n, v) for n, v in fields.items()})
        elif isinstance(value, dict):
            masked = {self._id(key): self.within(item) for key, item in value.items()}
        elif isinstance(value, tuple | list):
            masked = type(value)(map(self.within, value))
        elif isinstance(value, str):
            masked = self(value)
        return masked  # type: ignore[no-any-return]

    def field(self, name: str, value: Any) -> Any:
        """Return the masked value of a report's field."""
        if name == "results":
            return tuple(map(self._xml, value))
        if name == "id":
            return self._id(value)
        if name == "ids":
            return tuple(map(self._id, value))
        return value if name in _UNMASKED_FIELDS else self.within(value)

    def _xml(self, data: bytes) -> bytes:
        """Mask parsed XML: a value can be escaped in many ways, or be a part of a tag's name."""
        from xml.etree.ElementTree import tostring

        from repairer_sandboxes.messages import parse_xml

        root = parse_xml(data)
        if root is None:
            return b""
        for node in root.iter():
            node.text, node.tail = self(node.text or ""), None
            node.attrib = {name: self(text) for name, text in node.attrib.items()}
        try:
            return bytes(tostring(root))
        except RecursionError:
            return b""

    def _id(self, test: str) -> str:
        function, parameters = re.split(r"(?=[\[(])|\Z", test, maxsplit=1)
        return function + self(parameters)


def _spellings(name: str, value: str) -> Iterator[str]:
    """Yield each way in which a variable's value, or a secret part of it, may be printed."""
    secrets = []
    if len(value) >= (_MIN_PASSWORD_CHARS if _SECRET_NAME.search(name) else _MIN_VALUE_CHARS):
        secrets.append(value)
    secrets += [line for line in value.splitlines() if len(line) >= _MIN_LINE_CHARS]
    for groups in _PASSWORD.findall(value):
        secrets += [password for password in groups if len(password) >= _MIN_PASSWORD_CHARS]
    for secret in secrets:
        yield secret
        yield repr(secret)[1:-1]
        yield escape(secret)
        yield unquote(secret)
        yield quote(secret, errors="replace")


def _mask_prefix(text: str, value: str, label: str) -> str:
    """If the text ends with a prefix of the value, replace that prefix with the label."""
    for size in range(min(len(value), len(text)), _MIN_FRAGMENT_CHARS - 1, -1):
        if text.endswith(value[:size]):
            return text[:-size] + label
    return text
