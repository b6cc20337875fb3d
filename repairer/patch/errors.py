"""Why a diff cannot be used."""


class PatchError(Exception):
    """The message is one sentence that names the cause."""


class UnsafePatch(PatchError):
    """A readable diff that asks for what no patch may do."""


def cut_short(path: str) -> PatchError:
    return PatchError(
        f"The patch is cut short: it ends before its change to {path} does; "
        "save the whole patch again, or correct its last `@@` line."
    )
