"""Signals, kills, resumption, concurrent runs and full disks."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from tests.run.project import (
    PATCH,
    RIGHT,
    WRONG,
    containers_of,
    recorded,
    wait_until,
)
from tests.support.messages_server import MessagesServer, hang
from tests.support.repos import write_files

# So long that a run which waited for it would fail the test, whatever the load.
SLEEP = "import time\ntime.sleep(3600)\n"
LONG_TIMEOUT = ("--test-timeout", 3600)


def reached(repairer, phase):
    return lambda: any(e["phase"] == phase for e in recorded(repairer.runs_dir, "phase_started"))


def check_interrupted(done):
    assert (done.status, done.reason) == (130, "interrupted"), done.result
    assert done.events()[-1]["result"]["stop_reason"] == "interrupted"


@pytest.mark.parametrize(
    ("phase", "number"), [("snapshot", signal.SIGTERM), ("baseline", signal.SIGINT)]
)
def test_a_signal_ends_a_run_before_its_search(repairer, project, phase, number):
    write_files(project, {"calc.py": SLEEP})
    process = repairer.start("fix", project, "--json", *LONG_TIMEOUT, start_new_session=True)
    wait_until(reached(repairer, phase), process)
    os.killpg(process.pid, number)  # As a terminal does.
    check_interrupted(repairer.finish(process))


def test_a_signal_ends_the_wait_for_a_patch(repairer, project, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    process = repairer.start("verify", tmp_path / "pipe", project, "--json")
    with open(tmp_path / "pipe", "wb"):  # Returns once the command is reading.
        process.terminate()
        check_interrupted(repairer.finish(process))


def test_a_signal_ends_the_final_verification(repairer, project, tmp_path):
    slow = PATCH.replace("width * height", "__import__('time').sleep(3600)")
    write_files(tmp_path, {"slow.diff": slow})
    process = repairer.start("verify", tmp_path / "slow.diff", project, "--json", *LONG_TIMEOUT)
    wait_until(reached(repairer, "confirm"), process)
    process.terminate()
    check_interrupted(repairer.finish(process))


def test_a_run_outlives_a_signal_a_kill_and_its_budget_and_repeats_no_call(repairer, project):
    with MessagesServer([WRONG, hang(), hang(), RIGHT]) as server:
        arguments = ("--json", "--proposer", "model", "--max-candidates", 1)
        spent = repairer("fix", project, *arguments, env=server.environ)
        assert spent.reason == "candidate_budget"
        assert repairer("resume", "--json", env=server.environ).reason == "candidate_budget"
        assert len(server.requests) == 1

        process = repairer.start("resume", "--json", "--max-candidates", 2, env=server.environ)
        wait_until(lambda: len(server.requests) == 2, process)
        assert "still going" in repairer("resume", "--json").result["message"]
        process.send_signal(signal.SIGINT)
        check_interrupted(repairer.finish(process))

        process = repairer.start("resume", env=server.environ)
        wait_until(lambda: len(server.requests) == 3, process)
        process.kill()
        repairer.finish(process)
        with open(spent.result["record"], "ab") as record:
            record.write(b'{"event":"node_prop')
        assert "died" in repairer("runs").stdout

        write_files(project, {"calc.py": "The user went on working.\n"})
        done = repairer("resume", "--json", env=server.environ)

    assert done.patch.endswith(b"+    return width * height\n")
    assert (done.result["run_id"], done.result["candidates"]) == (spent.result["run_id"], 2)
    assert ["243" in request.text for request in server.requests] == [False, True, True, True]
    assert done.result["cost_usd"] > spent.result["cost_usd"]


def test_no_container_outlives_a_killed_run(repairer, project, docker_client):
    write_files(project, {"calc.py": SLEEP})
    process = repairer.start("fix", project, "--sandbox", "docker", *LONG_TIMEOUT)
    wait_until(reached(repairer, "baseline"), process)
    assert containers_of(docker_client, process)
    process.kill()
    repairer.finish(process)
    wait_until(lambda: not containers_of(docker_client, process))


def test_a_container_that_is_killed_is_replaced(repairer, project, docker_client):
    killed = threading.Event()
    with MessagesServer([RIGHT.but(before=lambda: killed.wait(120))]) as server:
        arguments = ("--json", "--sandbox", "docker", "--proposer", "model")
        process = repairer.start("fix", project, *arguments, env=server.environ)
        wait_until(lambda: server.requests, process)
        (container,) = containers_of(docker_client, process)
        docker_client.api.kill(container["Id"])
        killed.set()
        assert repairer.finish(process).reason == "accepted"
    assert containers_of(docker_client, process) == []


def test_two_runs_at_once_do_not_interfere(repairer, project, tmp_path):
    write_files(tmp_path, {"right": PATCH, "wrong": PATCH.replace("* height", "- height")})
    processes = [
        repairer.start("verify", tmp_path / name, project, "--json") for name in ("right", "wrong")
    ]
    right, wrong = map(repairer.finish, processes)
    assert (right.reason, wrong.reason) == ("accepted", "rejected")
    assert right.result["record"] != wrong.result["record"]


@pytest.mark.parametrize("kilobytes", [4, 20])
def test_a_full_disk_is_named(repairer, project, needs_bubblewrap, kilobytes):
    small = ["--size", str(kilobytes << 10), "--tmpfs", str(repairer.runs_dir)]
    command = [sys.executable, "-m", "repairer", "fix", project, "--json", "--sandbox", "process"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(
        ["bwrap", "--dev-bind", "/", "/", *small, *command], env=repairer.env, **pipes
    )
    done = repairer.finish(process)
    assert (done.status, done.reason) == (3, "environment_broken"), done.result
    assert "free some space" in done.result["message"]
