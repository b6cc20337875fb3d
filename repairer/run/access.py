"""The openings that the user makes in the sandbox: a network, variables and mounts."""

import os
from pathlib import Path

from repairer.settings.model import Settings
from repairer.stops import bad_input
from repairer_sandboxes.environment import repository_top
from repairer_sandboxes.protocol import Access

_SANDBOXES_OWN = ("/", "/tmp", "/etc", "/proc", "/dev", "/sys")


def access_for(directory: Path, settings: Settings) -> Access:
    if unset := [name for name in settings.env if name not in os.environ]:
        raise bad_input(f"--env {unset[0]} names no variable that is set; export it first.")
    network = None if settings.network == "none" else settings.network
    variables = {name: os.environ[name] for name in settings.env}
    return Access(network, variables, tuple(_checked(Path(m), directory) for m in settings.mount))


def mounted_within(directory: Path, settings: Settings) -> list[str]:
    """The mounts that lie in the project, by their paths there."""
    paths = (Path(mount).resolve() for mount in settings.mount)
    return [path.relative_to(directory).as_posix() for path in paths if directory in path.parents]


def _checked(path: Path, directory: Path) -> Path:
    real, top = path.resolve(), repository_top(directory)
    if not real.exists():
        raise bad_input(f"--mount {path} does not exist; check its path.")
    if real == directory or str(real) in _SANDBOXES_OWN:
        raise bad_input(f"--mount {path} would hide the sandbox's own; name a folder within it.")
    # The repository decides where its links lead, and must not choose what of the host is shown.
    inside = any(above.resolve().is_relative_to(top) for above in path.parents)
    if inside and not real.is_relative_to(top):
        raise bad_input(f"--mount {path} leads out of the repository; if you mean {real}, name it.")
    return real
