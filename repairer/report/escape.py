"""Escapes text for Markdown, HTML and CI logs."""

import html
import re

from repairer.text import one_line, printable

# A CI runner obeys `::name::` after blanks at the start of a line, and `##[name]` anywhere in one.
_LINE_COMMAND = re.compile(r"^([^!-~\n]*):(?=:.*::)", re.MULTILINE)
_INLINE_COMMAND = re.compile(r"(##(?:vso)?)\[")
# GitHub finds mentions, references and links after it has undone backslashes and entities, so
# only a code span stops them. A word stays outside one only if it is clearly harmless.
_PLAIN_WORD = re.compile(r"""[("']*(?!(?i:gh)-)[$]?[^\W_]+([-',.][^\W_]+)*[%)"',.;:!?]*|→""")
_WORD = re.compile(r"(?<!\S)`([^`]+)`([,.;:)]*)(?!\S)|\S+")


def for_log(text: str) -> str:
    """Escape text so that neither a terminal nor a CI runner acts on it."""
    return _INLINE_COMMAND.sub(r"\1\\x5b", _LINE_COMMAND.sub(r"\1\\x3a", printable(text)))


def json_for_log(text: str) -> str:
    """Escape one line of JSON for a CI log, without changing its value."""
    return _INLINE_COMMAND.sub(r"\1\\u005b", text)


def for_html(text: str) -> str:
    """Escape text for HTML, which may itself be printed to a CI log."""
    return html.escape(printable(text)).replace("::", "&#58;:").replace("[", "&#91;")


def code_span(text: str, limit: int = 200) -> str:
    """Return the text as a Markdown code span on one line."""
    text = one_line(printable(text), limit) or " "
    ticks = _fence(text, 1)
    gap = " " if "`" in text else ""
    return f"{ticks}{gap}{text}{gap}{ticks}"


def code_block(text: str, language: str = "text") -> str:
    """Return the text as a fenced Markdown code block."""
    text = printable(text).rstrip("\n")
    ticks = _fence(text, 3)
    return f"{ticks}{language}\n{text}\n{ticks}"


def prose(text: str, limit: int = 400) -> str:
    """Return the text as one line of Markdown, putting possible markup in code spans."""

    def escape_word(word: re.Match[str]) -> str:
        if word[1]:
            return code_span(word[1], limit) + word[2]
        plain = _PLAIN_WORD.fullmatch(word[0]) and "www." not in word[0].lower()
        if plain:
            return word[0]
        stem = word[0].rstrip(",.;") or word[0]
        return code_span(stem, limit) + word[0][len(stem) :]

    return _WORD.sub(escape_word, one_line(printable(text), limit))


def _fence(text: str, min_length: int) -> str:
    """Return a run of backticks that is longer than any in the text."""
    longest = max((len(run) for run in re.findall("`+", text)), default=0)
    return "`" * max(min_length, longest + 1)
