"""Why a diff cannot be used."""


class PatchError(Exception):
    """The message is one sentence that names the cause."""


class UnsafePatch(PatchError):
    """A readable diff that asks for what no patch may do."""


class DamagedPatch(PatchError):
    """A file that is not what its author wrote: it was cut short, or saved in another encoding."""


def cut_short(path: str) -> DamagedPatch:
    return DamagedPatch(
        f"The patch is cut short: it ends before its change to {path} does; "
        "save the whole patch again, or correct its last `@@` line."
    )
