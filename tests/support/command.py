"""Running the real command line in a process of its own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def result(self):
        return json.loads(self.stdout)

    @property
    def reason(self):
        return self.result["stop_reason"]

    @property
    def patch(self):
        assert self.reason == "accepted", self.result
        return Path(self.result["patch_file"]).read_bytes()

    def events(self, kind=None):
        lines = Path(self.result["record"]).read_bytes().splitlines()
        return [event for event in map(json.loads, lines) if kind in (None, event["event"])]


class Repairer:
    """Its defaults are variables, so a test's flags override them."""

    def __init__(self, runs_dir, python, sandbox):
        self.runs_dir = runs_dir
        ours = ("ANTHROPIC_", "OPENAI_", "AWS_", "REPAIRER_", "GITHUB_", "GH_", "GITLAB_", "CI_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.env |= {
            "REPAIRER_RUNS_DIR": str(runs_dir),
            "REPAIRER_PYTHON": str(python),
            "REPAIRER_SANDBOX": sandbox,
            "REPAIRER_JOBS": "1",
            "XDG_CACHE_HOME": f"{runs_dir}-cache",  # Or `clean` would empty the developer's.
        }

    def start(self, *arguments, env=None, **options):
        """A variable that `env` sets to None is removed."""
        variables = {k: v for k, v in (self.env | (env or {})).items() if v is not None}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-m", "repairer", *map(str, arguments)]
        return subprocess.Popen(command, env=variables, **(pipes | options))

    def finish(self, process, stdin=b""):
        try:
            stdout, stderr = process.communicate(stdin, timeout=180)
        finally:
            process.kill()
        assert b"Traceback (most recent call last)" not in stderr, stderr.decode()
        return Finished(process.returncode, stdout.decode(), stderr.decode())

    def __call__(self, *arguments, stdin=b"", **options):
        return self.finish(self.start(*arguments, **options), stdin)

    def fix(self, path, *arguments, **options):
        return self("fix", path, "--json", *arguments, **options)

    def verify(self, patch, path, *arguments, **options):
        data = patch.encode() if isinstance(patch, str) else patch
        return self("verify", "-", path, "--json", *arguments, stdin=data, **options)
