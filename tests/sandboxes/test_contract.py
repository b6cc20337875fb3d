"""What every kind of sandbox must do, and what the isolating ones must prevent."""

import os
import socket
import threading
from textwrap import dedent, indent

import pytest

from repairer_sandboxes.cancel import Cancel, Cancelled
from repairer_sandboxes.messages import Mode
from tests.sandboxes.helpers import ROOT, open_pool, outcomes, run_patched, run_suite, snippet

FILES = {
    "shop.py": "def price():\n    return 1\n",
    "data/rates.txt": "20",
    "run.sh": "#!/bin/sh\necho ran\n",
    "test_shop.py": """
        import os, subprocess, tempfile
        from shop import price

        def test_price():
            assert price() == 2

        def test_untouched():
            assert open("data/rates.txt").read() == "20" == open("latest").read()
            assert subprocess.check_output(["./run.sh"]) == b"ran\\n"
            assert os.listdir("data") == ["rates.txt"] and os.listdir("empty") == []
            assert not [name for name in os.listdir(tempfile.gettempdir()) if "leftover" in name]
            assert set(os.listdir(os.path.expanduser("~"))) <= {".gitconfig"}
            assert not [p for p in os.listdir("/proc") if p.isdigit() and marked(p)]
            with tempfile.TemporaryFile() as file:
                file.write(bytes(8 << 20))

        def marked(pid):
            try:
                mark = "stray " + os.getcwd()
                return mark.encode() in open(f"/proc/{pid}/cmdline", "rb").read()
            except OSError:
                return False
        """,
}
PRICE, UNTOUCHED = "test_shop.py::test_price", "test_shop.py::test_untouched"

BAD_BEHAVIOURS = {
    "loops": ("while True: pass", "timeout"),
    "sleeps": ("import time; time.sleep(600)", "timeout"),
    "ignores signals": (
        "import signal\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\n"
        "while True: pass",
        "timeout",
    ),
    "crashes": ("import os; os.abort()", "crashed"),
    "exits with 0": ("import os; os._exit(0)", "crashed"),
    "kills its parent": ("import os; os.kill(os.getppid(), 9); os._exit(0)", "crashed"),
    "eats memory": ("return [bytes(1 << 28) for _ in range(64)]", "failed"),
    "prints without end": ("while True: print('x' * 100_000)", "failed"),
    "fills the disk": (
        "with open('big', 'wb') as f:\n    while True: f.write(bytes(1 << 20))",
        "failed",
    ),
    "rewrites the tree": (
        "import os, shutil\n"
        "open('data/rates.txt', 'w').write('99'); open('data/new', 'w').close()\n"
        "os.remove('latest'); os.rmdir('empty'); os.chmod('run.sh', 0o600)\n"
        "shutil.rmtree('__pycache__', True); os.chmod('data', 0)",
        "failed",
    ),
    "hides a change": (
        "import os\n"
        "s = os.stat('data/rates.txt'); open('data/rates.txt', 'w').write('99')\n"
        "os.utime('data/rates.txt', ns=(s.st_atime_ns, s.st_mtime_ns))",
        "failed",
    ),
    "leaves files": (
        "import os, tempfile\n"
        "open(os.path.expanduser('~/.rc'), 'w').close(); os.chdir(tempfile.mkdtemp('leftover'))\n"
        "for _ in range(1100): os.mkdir('deep'); os.chdir('deep')\n"
        "os.chmod('.', 0)",
        "failed",
    ),
    "deletes the temporary directory": (
        "import os, shutil; shutil.rmtree(os.environ['TMPDIR'])",
        "failed",
    ),
    "leaves a daemon": (
        "import os, subprocess, sys\n"
        "wait = [sys.executable, '-c', 'import time; time.sleep(600)', 'stray ' + os.getcwd()]\n"
        "subprocess.Popen(wait, start_new_session=True)",
        "failed",
    ),
    "writes nonsense to every pipe": (
        "import os\n"
        "for fd in range(3, 30):\n"
        "    try: os.write(fd, b'\\nR{\\xff\\nR[]\\ns7\\ne{}\\nE{}\\nC{\"ids\": 1}\\n')\n"
        "    except OSError: pass",
        "failed",
    ),
}


def price_running(code):
    return {"shop.py": f"def price():\n{indent(code, '    ')}\n"}


@pytest.fixture(scope="module", params=["docker", "bubblewrap", "process"])
def pool(request, make_sandbox):
    extras = {"executables": {"run.sh"}, "links": {"latest": "data/rates.txt"}}
    with open_pool(make_sandbox(request.param), FILES, empty_folders=["empty"], **extras) as pool:
        yield pool


@pytest.fixture
def isolating(pool):
    if pool.sandbox.name == "process":
        pytest.skip("the process sandbox isolates nothing")
    return pool


def test_reports_each_test_with_its_failure_and_lines(pool):
    run = run_suite(pool, coverage="full")
    assert outcomes(run) == {"test_price": "failed", "test_untouched": "passed"}
    assert run.reports[0].failure.compared == ("1", "==", "2")
    assert run.reports[0].lines["shop.py"] == f"{1 << 2:x}"
    assert (run.exit_info.finished, run.exit_info.status) == (True, 1)


@pytest.mark.parametrize("mode", Mode)
def test_a_patch_lasts_for_one_request(pool, mode):
    patched = run_patched(pool, PRICE, price_running("return 2"), mode)
    assert (outcomes(patched), patched.exit_info.mode) == ({"test_price": "passed"}, mode)
    assert outcomes(run_patched(pool, PRICE, {}, Mode.UNCOLLECTED_FORK)) == {"test_price": "failed"}


def test_added_and_deleted_files_come_and_go(pool):
    look = "import os; print(os.path.exists('new/deep/a.py'), os.path.exists('data/rates.txt'))"
    changed = snippet(pool, look, {"new/deep/a.py": b"", "data/rates.txt": None})
    assert changed.split() == ["True", "False"]
    assert snippet(pool, f"{look}; print(os.path.exists('new'))").split() == [
        "False",
        "True",
        "False",
    ]


@pytest.mark.parametrize("behaviour", BAD_BEHAVIOURS)
def test_bad_behaviour_fails_one_request_and_affects_no_other(pool, behaviour):
    code, outcome = BAD_BEHAVIOURS[behaviour]
    run = run_patched(pool, PRICE, price_running(code), seconds=0.3 if outcome == "timeout" else 60)
    allowed = {outcome}
    if "print" in code:  # With its own output file full, pytest may die before it reports.
        allowed.add("crashed")
    assert outcomes(run)["test_price"] in allowed
    assert outcomes(run_patched(pool, UNTOUCHED, {})) == {"test_untouched": "passed"}


def test_a_hang_is_reported_with_where_it_was(pool):
    run = run_patched(
        pool,
        PRICE,
        price_running("while True: pass"),
        Mode.UNCOLLECTED_FORK,
        seconds=1,
        detail=True,
    )
    assert run.reports[0].failure.kind == "Timeout"
    assert [frame.function for frame in run.reports[0].failure.frames] == ["test_price", "price"]


def test_cancelling_ends_a_request_and_spares_the_sandbox(pool):
    cancel = Cancel()
    threading.Timer(0.2, cancel.set).start()
    with pytest.raises(Cancelled):
        run_patched(pool, PRICE, price_running("while True: pass"), seconds=3600, cancel=cancel)
    assert outcomes(run_patched(pool, PRICE, price_running("return 2"))) == {"test_price": "passed"}


def test_a_file_can_be_renamed_into_the_temporary_and_home_directories(pool):
    code = """
        import os, tempfile
        moved = os.path.join(tempfile.mkdtemp(), "moved")
        os.rename("data/rates.txt", moved)
        os.rename(moved, os.path.expanduser("~/moved"))
        print(moved.startswith(os.getcwd()))
        """
    assert snippet(pool, code) == "False"
    assert outcomes(run_patched(pool, UNTOUCHED, {})) == {"test_untouched": "passed"}


def test_ctypes_finds_system_libraries_without_a_compiler(isolating):
    code = "import ctypes.util, os; os.environ['PATH'] = ''; print(ctypes.util.find_library('m'))"
    assert snippet(isolating, code).startswith("libm.so")


def test_output_is_capped(pool):
    assert 1000 < len(snippet(pool, "print('x' * 5_000_000)")) < 10_000


def test_no_host_variable_gets_in(pool, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "value")
    with pool.new_sandbox() as new:
        names = snippet(new, "import os; print(*os.environ)").split()
    assert "HOME" in names
    assert "SOME_TOKEN" not in names


def test_tests_have_no_privileges(isolating):
    status = snippet(isolating, "print(open('/proc/self/status').read())")
    fields = dict(line.split(":\t", 1) for line in status.splitlines() if ":\t" in line)
    assert "0" not in fields["Uid"].split()
    assert int(fields["CapEff"], 16) == int(fields["CapPrm"], 16) == 0
    assert fields["NoNewPrivs"] == "1"


def test_only_the_copy_and_scratch_space_are_writable(isolating, lean_python, tmp_path):
    places = ["/", "/usr", "/etc", "/dev", str(lean_python.parent), ROOT, "/tmp"]
    code = f"import os; print([p for p in {places!r} if os.access(p, os.W_OK)], os.getcwd())"
    assert snippet(isolating, code) == f"{[ROOT, '/tmp']} {ROOT}"
    assert snippet(isolating, f"import os; print(os.path.exists({str(tmp_path)!r}))") == "False"
    assert not os.path.exists(ROOT)


def test_the_hosts_loopback_is_out_of_reach_but_its_own_works(isolating):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"""
            import socket
            print(socket.socket().connect_ex({server.getsockname()!r}) != 0)
            own = socket.create_server(("localhost", 0))
            print(socket.socket().connect_ex(own.getsockname()) == 0)
            """
        assert snippet(isolating, code).split() == ["True", "True"]


def test_forking_without_end_meets_a_limit(isolating):
    # Bounded, so that a broken limit fails the test and not the machine.
    code = """
        import os, time
        for _ in range(400):
            if os.fork() == 0:
                os.setsid()
                time.sleep(600)
        return 2
        """
    run = run_patched(isolating, PRICE, price_running(dedent(code)))
    assert run.reports[0].failure.kind == "BlockingIOError"
    left = snippet(isolating, "import os; print(sum(p.isdigit() for p in os.listdir('/proc')))")
    assert int(left) < 8
