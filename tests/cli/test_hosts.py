"""What a user is told on a host where no sandbox can start."""

import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from repairer.cli.main import cli
from repairer_sandboxes import local
from tests.support.repos import write_files

AS_ON_WINDOWS = """
import signal, sys, click, msgspec
for module in ("fcntl", "resource", "pwd", "grp", "termios"):
    sys.modules[module] = None
del signal.SIGHUP
sys.platform = "win32"
from repairer.cli.main import main
main()
"""
DENIED = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n"


@pytest.mark.parametrize("command", ["fix", "doctor"])
def test_windows_is_told_to_use_wsl(command, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", AS_ON_WINDOWS, command], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("\n")) == (3, 1), done.stderr
    assert "inside WSL" in done.stderr


@pytest.mark.parametrize("command", ["fix", "doctor"])
@pytest.mark.parametrize("restriction", ["0", "1"])
def test_apparmor_is_blamed_only_where_it_restricts_namespaces(
    command, restriction, lean_python, tmp_path, monkeypatch
):
    write_files(tmp_path, {"bin/bwrap": DENIED, "sysctl": restriction, "project/test_a.py": ""})
    (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("REPAIRER_RUNS_DIR", str(tmp_path / "runs"))
    monkeypatch.setattr(local, "_APPARMOR_RESTRICTION", tmp_path / "sysctl")
    monkeypatch.setattr(os, "getuid", lambda: 1000)
    options = ["--sandbox=bubblewrap", f"--python={lean_python}"]
    result = CliRunner().invoke(cli, [command, *options, str(tmp_path / "project")])
    assert result.exit_code == 3 and "uid map: Permission denied" in result.output
    assert ("/etc/apparmor.d/bwrap" in result.output) == (restriction == "1")
    assert "install bubblewrap" not in result.output
