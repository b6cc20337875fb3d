"""Taking the values of passed variables out of all that a sandbox says."""

import re
from collections.abc import Iterator, Mapping
from html import escape
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from msgspec import Struct, structs

T = TypeVar("T")

_SECRET_NAME = re.compile("PASS|PWD|SECRET|TOKEN|KEY|CREDENTIAL", re.IGNORECASE)
_PASSWORD = re.compile(r"://[^/:@]*:([^/]+)@|password=([^\s&]+)", re.IGNORECASE)
# Masking a value such as "1" or "true" would garble every message, and hide nothing.
_SHORTEST, _SHORTEST_SECRET = 6, 3
_SHORTEST_PART = 6
_CUT = re.compile(r"(\.\.\.|…)")
# These name the repository's files and tests, and the host must be able to find them again.
_NAMES = (
    *("path", "function", "kind", "outcome", "lines", "files", "doctested", "mode", "lost"),
    *("standard_modules", "installed_modules", "plugin_files", "imported"),
)


class Mask:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._name_by_text = {
            text: name for name, value in variables.items() for text in _forms(name, value)
        }
        longest_first = sorted(self._name_by_text, key=len, reverse=True)
        self._whole = re.compile("|".join(map(re.escape, longest_first)))

    def __bool__(self) -> bool:
        return bool(self._name_by_text)

    def __call__(self, text: str) -> str:
        if not self:
            return text
        if not any(_CUT.search(found) for found in self._whole.findall(text)):
            text = self._without_ends(text)
        return self._whole.sub(lambda match: f"[${self._name_by_text[match[0]]}]", text)

    def _without_ends(self, text: str) -> str:
        """A shortened repr keeps a value's two ends."""
        pieces = _CUT.split(text)
        for index in range(1, len(pieces), 2):
            for value, name in self._name_by_text.items():
                pieces[index - 1] = _without_start(pieces[index - 1], value, f"[${name}]")
                backwards = _without_start(pieces[index + 1][::-1], value[::-1], f"[${name}]"[::-1])
                pieces[index + 1] = backwards[::-1]
        return "".join(pieces)

    def within(self, value: T) -> T:
        """A report with its texts masked. Of a test's id, only the parameters are."""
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
        if name == "results":
            return tuple(map(self._xml, value))
        if name == "id":
            return self._id(value)
        if name == "ids":
            return tuple(map(self._id, value))
        return value if name in _NAMES else self.within(value)

    def _xml(self, data: bytes) -> bytes:
        """As parsed: a value can be escaped in many ways, and `test` is a part of every tag."""
        from xml.etree.ElementTree import tostring

        from repairer_sandboxes.junit import parse_xml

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


def _forms(name: str, value: str) -> Iterator[str]:
    passwords = [found for pair in _PASSWORD.findall(value) for found in pair if found]
    whole = len(value) >= (_SHORTEST_SECRET if _SECRET_NAME.search(name) else _SHORTEST)
    lines = [line for line in value.splitlines() if len(line) >= 2 * _SHORTEST]  # As of a key.
    for text in (*[value] * whole, *lines, *(p for p in passwords if len(p) >= _SHORTEST_SECRET)):
        yield from (
            text,
            repr(text)[1:-1],
            escape(text),
            unquote(text),
            quote(text, errors="replace"),
        )


def _without_start(text: str, value: str, label: str) -> str:
    """Replaces the start of the value, if the text ends in it."""
    for size in range(min(len(value), len(text)), _SHORTEST_PART - 1, -1):
        if text.endswith(value[:size]):
            return text[:-size] + label
    return text
