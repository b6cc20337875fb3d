"""Turns a file that a person saved into text."""

from json import detect_encoding


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, UTF-16 or UTF-32, and drop byte order marks.

    `errors` is as in `bytes.decode`. Raises UnicodeDecodeError.
    """
    return data.decode(detect_encoding(data), errors).lstrip("\ufeff")
