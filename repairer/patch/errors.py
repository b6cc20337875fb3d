"""Why a diff cannot be used."""


class PatchError(Exception):
    """The message is one sentence that names the cause."""


class UnsafePatch(PatchError):
    """A readable diff that asks for what no patch may do."""
