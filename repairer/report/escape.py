"""Escapes text for Markdown, HTML and CI logs."""

import html
import re

from repairer.text import one_line, printable

# A runner obeys `::name::` after blanks at the start of a line, and `##[name]` anywhere in one.
_LINE_COMMAND = re.compile(r"^([^!-~\n]*):(?=:.*::)", re.MULTILINE)
_INLINE_COMMAND = re.compile(r"(##(?:vso)?)\[")
# GitHub finds mentions, references and links after it has undone backslashes and entities, so
# only a code span stops them. A word stays outside one only if it is plainly harmless.
_PLAIN_WORD = re.compile(r"""[("']*(?!(?i:gh)-)[$]?[^\W_]+([-',.][^\W_]+)*[%)"',.;:!?]*|→""")
_WORD = re.compile(r"(?<!\S)`([^`]+)`([,.;:)]*)(?!\S)|\S+")


def for_log(text: str) -> str:
    return _INLINE_COMMAND.sub(r"\1\\x5b", _LINE_COMMAND.sub(r"\1\\x3a", printable(text)))


def json_for_log(text: str) -> str:
    """One line of JSON, with the same value."""
    return _INLINE_COMMAND.sub(r"\1\\u005b", text)


def for_html(text: str) -> str:
    return html.escape(printable(text)).replace("::", "&#58;:").replace("[", "&#91;")


def code_span(text: str, limit: int = 200) -> str:
    text = one_line(printable(text), limit) or " "
    ticks, gap = _longer_ticks(text, 1), " " * ("`" in text)
    return f"{ticks}{gap}{text}{gap}{ticks}"


def code_block(text: str, language: str = "text") -> str:
    text = printable(text).rstrip("\n")
    ticks = _longer_ticks(text, 3)
    return f"{ticks}{language}\n{text}\n{ticks}"


def prose(text: str, limit: int = 400) -> str:
    """One line of Markdown that reads as the text does."""

    def tame(word: re.Match[str]) -> str:
        if word[1]:
            return code_span(word[1], limit) + word[2]
        plain = _PLAIN_WORD.fullmatch(word[0]) and "www." not in word[0].lower()
        if plain:
            return word[0]
        stem = word[0].rstrip(",.;") or word[0]
        return code_span(stem, limit) + word[0][len(stem) :]

    return _WORD.sub(tame, one_line(printable(text), limit))


def _longer_ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
