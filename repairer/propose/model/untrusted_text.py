"""Marks repository text as data and removes secrets before a model sees it."""

import hashlib
import re
from collections.abc import Iterable

from repairer.masking import SecretMasker
from repairer.patch.patch import Files, Patch
from repairer.patch.render import render_text
from repairer.python.source import Source, load_source
from repairer.text import escape_surrogates, one_line
from repairer.workspace.scan import looks_secret

_MAX_TEXT_BYTES = 2_000_000  # Anything larger is generated.
_VALUE = re.compile(r"""[^\s"'=:,@]+""")
_KEY = re.compile(r"""^\s*(export\s+)?["']?[\w.-]+["']?\s*[=:]""")


def as_data(label: str, text: str) -> str:
    """Wrap untrusted text in tags that mark it as data.

    The tag contains a hash of the text, so the text cannot contain its own closing tag. Escaping
    would be as safe, but the code shown would then differ from the file that edits must match.
    """
    label = escape_surrogates(one_line(re.sub(r'[<>"]', "", label), 200))
    text = escape_surrogates(text)
    tag = f"data-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
    while tag in text:
        tag += "x"
    return f'<{tag} of="{label}">\n{text.rstrip()}\n</{tag}>'


def public_source(files: Files, path: str) -> Source | None:
    """Return a file's source, or None if it is missing, binary, huge or may contain secrets."""
    if looks_secret(path) or path not in files:
        return None
    data = files[path]
    return load_source(data) if is_text(data) else None


def is_text(data: bytes) -> bool:
    return len(data) <= _MAX_TEXT_BYTES and b"\0" not in data


def public_diff(patch: Patch, files: Files) -> str:
    """Return the patch as a diff, without the files that may contain secrets."""
    changes = tuple(change for change in patch.changes if not looks_secret(change.path))
    return render_text(Patch(changes), files).replace("\r\n", "\n")


class Redactor(SecretMasker):
    """Masks the values in a project's secret files, which a test's output may repeat."""

    def __init__(self, files: Files, known: Iterable[str] = ()) -> None:
        secrets = set(known)
        for path in filter(looks_secret, files):
            for line in files[path].decode(errors="replace").splitlines():
                value = _KEY.sub("", line).strip(" \t\"',")
                # Also mask parts of a value, such as a URL's password, but not ordinary words.
                parts = [part for part in _VALUE.findall(value) if not part.isalpha()]
                secrets.update([value, *parts])
        super().__init__(secrets)
