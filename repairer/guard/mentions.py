"""Which of a set of files name something."""

import re
from collections.abc import Sequence
from functools import cache, cached_property

from repairer.patch.model import Files

_NAME = re.compile(rb"[\w.-]+")


class MentionIndex:
    def __init__(self, files: Files, paths: Sequence[str]) -> None:
        self._files = files
        self._paths = paths
        self.holders = cache(self._holders)

    def names_file(self, name: str) -> bool:
        """Uses an index, since this may be asked about every file of the project."""
        data = name.encode(errors="replace")
        return data in self._names if _NAME.fullmatch(data) else bool(self.holders(name))

    def _holders(self, word: str) -> frozenset[str]:
        data = word.encode(errors="replace")
        whole = re.compile(rb"(?<![\w-])" + re.escape(data) + rb"(?![\w-])")
        texts = ((path, self._files[path]) for path in self._paths)
        return frozenset(path for path, text in texts if data in text and whole.search(text))

    @cached_property
    def _names(self) -> frozenset[bytes]:
        return frozenset(name for path in self._paths for name in _NAME.findall(self._files[path]))
