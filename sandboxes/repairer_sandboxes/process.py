"""Tests as plain processes, in a temporary copy. This isolates nothing."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from repairer_sandboxes.environment import HostEnvironment
from repairer_sandboxes.pipes import PipeChannel
from repairer_sandboxes.protocol import (
    NO_ACCESS,
    Access,
    Channel,
    Limits,
    SandboxLayout,
    guest_variables,
    soft_limits,
)


class ProcessSandbox:
    name = "process"

    def __init__(self, host: HostEnvironment, limits: Limits, access: Access = NO_ACCESS) -> None:
        self._host, self._limits, self._access = host, limits, access

    @property
    def environment(self) -> str:
        return str(self._host.python)

    @property
    def fingerprint(self) -> str:
        return self._host.fingerprint

    def start(self, python_arguments: Sequence[str], tree_bytes: int) -> Channel:
        directory = Path(tempfile.mkdtemp(prefix="repairer-")).resolve()
        layout = SandboxLayout(
            root=str(directory / "tree"),
            env={**guest_variables(str(directory / "tmp")), **self._host.variables},
            scratch=(str(directory),),
            rlimits=soft_limits(self._limits),
            remove_at_exit=str(directory),
            **self._access.layout_fields(),
        )
        command = [str(self._host.python), *python_arguments]
        env = {"PATH": os.environ.get("PATH", os.defpath), **self._host.loader_variables}
        try:
            return _Channel(command, layout, env)
        except OSError:
            shutil.rmtree(directory)
            raise


class _Channel(PipeChannel):
    def close(self) -> None:
        super().close()
        shutil.rmtree(
            str(self.layout.remove_at_exit), ignore_errors=True
        )  # If the guest could not.
