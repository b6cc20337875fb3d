"""Taking the diffs out of a mail or a mailbox, such as `git format-patch` writes."""

import email
import re
from collections.abc import Iterator

_MESSAGE_START = re.compile(rb"^(?=From \S+ +\w{3} \w{3} [ \d]\d )", re.MULTILINE)
_FORMAT_PATCH = re.compile(rb"From [0-9a-f]{40,64} Mon Sep 17 ")  # git's fixed date.
_DIFFSTAT = re.compile(rb"^---\r?\n(?: .*\n)*(?:\r?\n)+(?=diff |--- |Index: |\Z)", re.MULTILINE)
_MESSAGE_END = re.compile(rb"^(?=diff --git |---\r?$)|\Z", re.MULTILINE)


def mail_bodies(data: bytes) -> Iterator[bytes]:
    """Yield each mail's decoded parts, without the commit message, which may quote a diff.

    Text that is not a mail is yielded unchanged.
    """
    for text in filter(None, _MESSAGE_START.split(data)):
        message = email.message_from_bytes(text)
        from_git = bool(_FORMAT_PATCH.match(text))
        if not from_git and not ("From" in message and "Subject" in message):
            yield text
            continue
        for part in message.walk():
            body = part.get_payload(decode=True)
            if not isinstance(body, bytes) or part.get_content_type() == "text/html":
                continue
            if part.get_filename():
                yield from mail_bodies(body)  # An attached patch may have mail headers too.
            else:
                yield _without_commit_message(body, from_git)


def _without_commit_message(body: bytes, from_git: bool) -> bytes:
    end = _DIFFSTAT.search(body)
    if end is None and from_git:
        end = _MESSAGE_END.search(body)
    return body[end.end() :] if end else body
