"""All that goes into one environment, and running its installer in a sandbox."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files

import msgspec

from repairer_sandboxes.building.index import IndexSettings
from repairer_sandboxes.building.plan import Plan
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.jobs import Job
from repairer_sandboxes.masking import Mask
from repairer_sandboxes.native import is_native
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.protocol import Access, EnvironmentBroken, Limits
from repairer_sandboxes.runner import Project

BUILD_SECONDS = 3600

_FORMAT = 1
_LAST_LINES = 20
_LOGIN = re.compile(r"(?<=://)[^/@\s]+(?=@)")


class Built(msgspec.Struct, frozen=True):
    """What a build left beside its packages. Its code wrote this, so it is only ever data."""

    made: tuple[str, ...] = ()  # In the project, such as `_version.py` or `node_modules`.
    home: tuple[str, ...] = ()

    def links(self, folder: str, place: str) -> dict[str, str]:
        paths = self.made if place == "made" else self.home
        plain = (path for path in paths if {"", ".", ".."}.isdisjoint(path.split("/")))
        return {path: f"{folder}/{place}/{path}" for path in plain}


@dataclass(frozen=True)
class Recipe:
    project: Project
    root: str
    plan: Plan | None  # None leaves the Python of a user's image as it is.
    setup: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    access: Access = field(default_factory=Access)
    limits: Limits = field(default_factory=Limits)

    @property
    def apt_key(self) -> str:
        return hashlib.sha256(repr(sorted(self.apt)).encode()).hexdigest()[:12]

    def key(self, base: str) -> str:
        """Changes with whatever decides the result. `base` stands for the interpreter or image."""
        contents, plan = self.project.files, self.plan or Plan(self.project.files)
        words = (word for command in self.setup for word in re.findall(r"[\w./-]+", command))
        paths = {*plan.sources, *(w.removeprefix("./") for w in words)}
        if plan.declared.is_package or self.setup:
            paths.update(filter(is_native, contents))  # Its binaries are kept.
        commands = list(self.plan.commands()) if self.plan else None
        about = (_FORMAT, base, self.root, commands, self.setup, sorted(self.apt))
        digest = hashlib.sha256(repr(about).encode())
        for path in sorted(paths.intersection(contents)):
            digest.update(repr((path, len(contents[path]))).encode() + contents[path])
        return digest.hexdigest()[:24]

    def install(
        self, pool: Pool, folder: str, uv: str, index: IndexSettings, cancel: Cancel
    ) -> Built:
        order = {
            "folder": folder,
            "uv": uv,
            "commands": list(self.plan.commands()) if self.plan else [],
            "constraints": self.plan.constraints() if self.plan else "",
            "setup": self.setup,
            "variables": {**index.variables, **self.access.variables},
            "no_index": index.no_index,
            "certificates": index.certificates,
            "uv_settings": index.uv_settings,
        }
        source = files(__package__).joinpath("installer.py").read_text(encoding="utf-8")
        code = f"{source}\ninstall(json.loads({json.dumps(order)!r}))"
        job = Job(mode="fresh", startup_seconds=BUILD_SECONDS, snippet=code, detail=True)
        ending = pool.run(job, {}, cancel).ending
        try:
            if ending.status == 0:
                return msgspec.json.decode(ending.output.strip().rpartition("\n")[2], type=Built)
        except msgspec.DecodeError:
            pass
        raise self.failure(ending.output, index.variables)

    def failure(self, output: str, variables: Mapping[str, str]) -> EnvironmentBroken:
        passwords = {name: value for name, value in variables.items() if "PASSWORD" in name}
        text = Mask({**passwords, **self.access.variables})(_LOGIN.sub("****", output))
        lines = [line.rstrip()[:300] for line in text.splitlines() if line.strip()][-_LAST_LINES:]
        return EnvironmentBroken(
            "The environment could not be built; mend what the installer says, add what it lacks "
            "with --apt, or name a ready one with --python or --image. Its last lines:\n"
            + "\n".join(f"  {line}" for line in lines)
        )
