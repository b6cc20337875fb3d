"""The user that tests run as, and the files in /etc that name it."""

import os
from collections.abc import Iterable
from pathlib import Path

from repairer_sandboxes.protocol import EnvironmentBroken

NOBODY = 65534
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


def unprivileged_ids() -> tuple[int, int]:
    """The user's own, which can read the user's environment; never root's."""
    return (os.getuid(), os.getgid() or NOBODY) if os.getuid() else (NOBODY, NOBODY)


def check_readable(mounts: Iterable[Path]) -> None:
    """Root's tests run as another user, who may be shut out of root's environment."""
    for path in mounts if os.getuid() == 0 else ():
        if path.is_dir() and path.stat().st_mode & 0o005 != 0o005:
            raise EnvironmentBroken(
                f"Tests do not run as root, and only root can read {path}; "
                f"run `chmod -R o+rX {path}`, or name another."
            )


def etc_files(uid: int, gid: int, home: str) -> dict[str, str]:
    return {
        "/etc/passwd": f"root:x:0:0::/root:/bin/sh\nrepairer:x:{uid}:{gid}::{home}:/bin/sh\n",
        "/etc/group": f"root:x:0:\nrepairer:x:{gid}:\n",
        "/etc/hosts": "127.0.0.1 localhost repairer\n::1 localhost\n",
    }
