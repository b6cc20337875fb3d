"""The options that run the tests of a Go, Rust, Node or Maven project."""

import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from repairer.patch.patch import Files
from repairer.project.layout import read_text
from repairer_sandboxes.manifests import json_of, table

_NODE_REPORT = "--test-reporter=junit --test-reporter-destination=junit.xml"


@dataclass(frozen=True)
class Toolchain:
    """How to run the tests of a project that is not in Python."""

    name: str
    test_command: str
    download_command: str  # Fetches the dependencies, since the sandbox has no network.
    mounts: tuple[str, ...] = ()  # Each is a word for a shell.
    junit_xml: str = ""

    @property
    def options(self) -> str:
        """The options for repairer, as they are typed in a shell."""
        words = ["--test-cmd", shlex.quote(self.test_command)]
        if self.junit_xml:
            words += ["--junit-xml", self.junit_xml]
        for mount in self.mounts:
            words += ["--mount", mount]
        return " ".join(words)


def find_toolchain(files: Files, directory: str) -> Toolchain | None:
    """Return the toolchain for the project's manifest. `directory` is as the user gave it."""
    if "Cargo.toml" in files:
        homes = [f"~/{name}" for name in (".cargo", ".rustup") if (Path.home() / name).is_dir()]
        mounts = tuple(homes) or _installation("cargo")
        return Toolchain("Rust", "cargo test --offline --no-fail-fast", "cargo fetch", mounts)
    if "go.mod" in files:
        mounts = ('"$(go env GOROOT)"',)
        if "require" not in read_text(files, "go.mod"):
            return Toolchain("Go", "go test ./...", "", mounts)
        return Toolchain(
            "Go", "go test ./...", "go mod download", (*mounts, '"$(go env GOMODCACHE)"')
        )
    if "pom.xml" in files:
        reports = "target/surefire-reports"
        if any(path.endswith("/pom.xml") for path in files):
            reports = shlex.quote(f"**/{reports}/*.xml")
        mounts = ("~/.m2", *_installation("mvn"), *_installation("java"))
        return Toolchain("Maven", "mvn -o -q test", "mvn test", mounts, reports)
    return _node(files, directory) if "package.json" in files else None


def _node(files: Files, directory: str) -> Toolchain:
    package = json_of(files, "package.json")
    download, mounts = "", _installation("node")
    if package.get("dependencies") or package.get("devDependencies"):
        download = f"{_node_installer(files)} install"
        mounts += (shlex.quote(str(Path(directory, "node_modules"))),)
    script = str(table(package, "scripts").get("test", "node --test"))
    if built_in := re.fullmatch(r"node --test((?: [\w./*][\w./*-]*)*)", script):
        command = f"node --test {_NODE_REPORT}{built_in[1]}"
        return Toolchain("Node", command, download, mounts, "junit.xml")
    return Toolchain("Node", "npm test", download, mounts)


def _node_installer(files: Files) -> str:
    if "pnpm-lock.yaml" in files:
        return "pnpm"
    return "yarn" if "yarn.lock" in files else "npm"


def _installation(program: str) -> tuple[str, ...]:
    """Return the directory that holds a program's `bin`, unless the sandbox shows it already."""
    found = shutil.which(program)
    if not found:
        return ()
    real = Path(found).resolve()
    if real.is_relative_to("/usr") or real.parent.name != "bin" or real.parents[1] == Path.home():
        return ()
    return (shlex.quote(str(real.parents[1])),)
