"""pytest-django on a real PostgreSQL, which the test starts on loopback."""

import importlib.util
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from repairer.verification.execution import TestMode
from repairer_sandboxes.guest.fixtures import DjangoDatabase
from tests.conftest import skip_unless_in_ci
from tests.support.environments import make_venv
from tests.support.messages_server import call, submit
from tests.support.repos import read_files, write_files
from tests.verification.helpers import open_harness

PASSWORD = "correct-horse-7"
DJANGO = ("django", "asgiref", "sqlparse", "pytest-django", "psycopg", "psycopg-binary")

SETTINGS = """\
import os
from urllib.parse import urlparse

url = urlparse(os.environ["DATABASE_URL"])
INSTALLED_APPS = ["shop"]
DATABASES = {"default": {
    "ENGINE": "django.db.backends.postgresql", "NAME": "shop", "HOST": url.hostname,
    "PORT": url.port, "USER": url.username, "PASSWORD": url.password,
}}
"""
MODELS = """\
from django.db import models


class Item(models.Model):
    id = models.AutoField(primary_key=True)
    stock = models.IntegerField()


def in_stock():
    return Item.objects.filter(stock__gte=0).count()
"""
MIGRATION = """\
from django.db import migrations


class Migration(migrations.Migration):
    operations = [migrations.RunSQL("CREATE TABLE shop_item (id serial, stock integer)")]
"""
TESTS = """\
import os

from shop.models import Item, in_stock


def test_sold_out_items_do_not_count(db):
    address = os.environ["DATABASE_URL"]
    print("using", address)
    Item.objects.bulk_create([Item(stock=0), Item(stock=3)])
    assert in_stock() == 1, address
"""
FILES = {
    "pytest.ini": "[pytest]\nDJANGO_SETTINGS_MODULE = settings\n",
    "settings.py": SETTINGS,
    "shop/__init__.py": "",
    "shop/models.py": MODELS,
    "shop/migrations/__init__.py": "",
    "shop/migrations/0001_initial.py": MIGRATION,
    "test_shop.py": TESTS,
}


@pytest.fixture
def postgres():
    """Its address, and its log."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if not programs or not (programs / "initdb").exists():
        skip_unless_in_ci("PostgreSQL is not installed")
    directory = Path(tempfile.mkdtemp(prefix="postgres-"))
    (directory / "password").write_text(PASSWORD)
    user = {"user": "nobody"} if os.getuid() == 0 else {}  # It refuses to run as root.
    if user:
        shutil.chown(directory, **user)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def run(program, *arguments):
        command = [programs / program, "--pgdata=data", *arguments]
        subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL, **user)

    run("initdb", "--no-sync", "--username=shop", "--pwfile=password", "--auth=password", "-EUTF8")
    options = f"-h 127.0.0.1 -p {port} -k '' -F -c log_statement=all"
    run("pg_ctl", "start", "--log=log", "--options", options)
    yield f"postgresql://shop:{PASSWORD}@127.0.0.1:{port}/postgres", directory / "log"
    run("pg_ctl", "stop", "--mode=immediate")
    shutil.rmtree(directory)


def test_a_django_project_on_postgresql(
    fix_here, monkeypatch, postgres, tmp_path, needs_bubblewrap
):
    if not importlib.util.find_spec("pytest_django"):
        skip_unless_in_ci("pytest-django is not installed")
    url, log = postgres
    python = make_venv(tmp_path / "venv", *DJANGO, "typing_extensions")
    project = write_files(tmp_path / "project", FILES)
    query = "    return Item.objects.filter(stock__gte=0).count()"
    crash = f"    __import__('os').abort()\n{query}"
    script = [
        call("run", code="import os; print(os.environ.get('DATABASE_URL', 'unset')[::-1])"),
        submit("shop/models.py", "gte=0", "gte=5"),
        submit("shop/models.py", query.replace("=0", "=5"), crash),
        submit("shop/models.py", crash, query.replace("gte", "gt")),
    ]
    reset = """python -c "import os, psycopg
psycopg.connect(os.environ['DATABASE_URL']).execute('SELECT 4040')" """
    monkeypatch.setenv("DATABASE_URL", url)
    options = {"network": "host", "env": ("DATABASE_URL",), "reset_cmd": reset, "jobs": 2}
    done, requests = fix_here(project, script, python=str(python), **options)

    assert b"stock__gt=0" in done.patch
    assert done.events("sandbox_chosen")[0]["jobs"] == 1
    assert "one runs at a time" in done.stderr
    sent = "".join(request.text for request in requests)
    assert "[$DATABASE_URL]" in sent and "tesnu" in sent
    kept = b"".join(read_files(tmp_path / "runs").values()).decode()
    assert PASSWORD not in sent + kept + done.stdout + done.stderr

    statements = log.read_text()
    before_reset = statements.partition("SELECT 4040")[0]
    assert before_reset != statements
    since_migration = before_reset.rpartition("CREATE TABLE shop_item")[2]
    assert since_migration.count('INSERT INTO "shop_item"') >= 3  # Several jobs, one migration.
    last = statements.rpartition("DATABASE ")
    assert last[0].endswith("DROP ") and last[2].startswith('"test_shop_repairer0"')


@pytest.mark.parametrize("nomigrations", [False, True])
def test_tables_that_come_from_the_models_are_never_kept(nomigrations):
    option = SimpleNamespace(reuse_db=False, create_db=False, nomigrations=nomigrations)
    fixtures = SimpleNamespace(_arg2fixturedefs={})
    session = SimpleNamespace(config=SimpleNamespace(option=option), _fixturemanager=fixtures)
    DjangoDatabase(None).configure(session, database_is_ready=True, is_new_process=False)
    assert (option.reuse_db, option.create_db) == (not nomigrations, nomigrations)


SLOW_FIXTURE = """\
import os, time

import pytest

from prices import rate, total


@pytest.fixture(scope="session")
def catalogue():
    time.sleep(0.15)
    yield {"pid": os.getpid(), "rate": rate()}


def test_total(catalogue):
    assert total(catalogue["rate"]) == 6, f"inherited: {catalogue['pid'] != os.getpid()}"
"""
PRICES = "def rate():\n    return 2\n\n\ndef total(rate):\n    return rate * 2\n"


def test_a_costly_session_fixture_is_set_up_once(tmp_path, lean_python, quickest_sandbox):
    files = {"prices.py": PRICES, "test_prices.py": SLOW_FIXTURE}
    with open_harness(tmp_path, files, lean_python, quickest_sandbox) as harness:

        def screened(old, new):
            return harness.validate({"prices.py": PRICES.replace(old, new)}, TestMode.FAIL_FAST)

        for factor in "45":
            assert "inherited: True" in screened("* 2", f"* {factor}").critique.text
        assert screened("* 2", "* 3").passed
        assert screened("return 2", "return 3").passed  # The fixture ran this, so it runs again.


def test_each_job_gets_its_own_number(tmp_path, lean_python, quickest_sandbox, monkeypatch):
    monkeypatch.setenv("QUEUE", "q{job}")
    files = {
        "test_queue.py": "import os\n\ndef test_it():\n    assert os.environ['QUEUE'] == 'q0'\n"
    }
    settings = {"network": "host", "env": ("QUEUE",), "jobs": 2}
    with open_harness(tmp_path, files, lean_python, quickest_sandbox, **settings) as harness:
        assert (harness.verifier.jobs, harness.baseline.targets) == (2, ())
        # The confirmation takes a number that the search's sandbox does not hold.
        assert "'q1' == 'q0'" in harness.run_final_verification({"notes.txt": "a\n"}).critique.text


def test_a_container_joins_the_named_network(tmp_path, lean_python, docker_client):
    network = docker_client.networks.create(f"repairer-test-{os.getpid()}", internal=True)
    files = {"test_a.py": "import socket\n\ndef test_it():\n    socket.if_nametoindex('eth0')\n"}
    try:
        with open_harness(tmp_path, files, lean_python, "docker", network=network.name) as harness:
            network.reload()
            assert (len(network.containers), len(harness.baseline.passing)) == (1, 1)
    finally:
        network.remove()
