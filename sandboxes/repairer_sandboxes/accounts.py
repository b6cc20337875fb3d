"""The user that tests run as, and the files in /etc that name it."""

import os

NOBODY = 65534
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


def unprivileged_ids() -> tuple[int, int]:
    """The user's own, which can read the user's environment; never root's."""
    return (os.getuid(), os.getgid() or NOBODY) if os.getuid() else (NOBODY, NOBODY)


def etc_files(uid: int, gid: int) -> dict[str, str]:
    return {
        "/etc/passwd": f"root:x:0:0::/root:/bin/sh\nrepairer:x:{uid}:{gid}::/tmp/.home:/bin/sh\n",
        "/etc/group": f"root:x:0:\nrepairer:x:{gid}:\n",
        "/etc/hosts": "127.0.0.1 localhost repairer\n::1 localhost\n",
    }
