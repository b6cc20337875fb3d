"""A Django project's candidates are tested in forks of a server that has set Django up."""

from pathlib import Path

from repairer_sandboxes.environment import find_environment
from repairer_sandboxes.messages import Mode
from tests.sandboxes.helpers import ROOT, open_pool, outcomes, run_patched
from tests.support.environments import make_venv

MODELS = """
    from django.db import models

    class Order(models.Model):
        total = models.FloatField()

        def ships_free(self):
            return self.total > 50
    """
FILES = {
    "manage.py": """
        import os, sys
        from django.conf import settings
        from django.core.management import execute_from_command_line

        database = {"ENGINE": "django.db.backends.sqlite3"}
        settings.configure(INSTALLED_APPS=["shop"], DATABASES={"default": database})
        settings.SETUP_PID = os.getpid()
        execute_from_command_line(sys.argv)
        """,
    "shop/__init__.py": "",
    "shop/models.py": MODELS,
    "shop/test_orders.py": """
        import os
        from django.conf import settings
        from django.test import TestCase
        from .models import Order

        class OrderTests(TestCase):
            def test_limit(self):
                order = Order.objects.create(total=50)
                self.assertEqual(Order.objects.count(), 1)
                if not order.ships_free():
                    self.fail(f"{settings.SETUP_PID} {os.getpid()}")
        """,
}
ARGUMENTS = ("-p", "_repairer.django_runner", "--django-command=manage.py test")
TEST = "shop/test_orders.py::OrderTests::test_limit"


def test_candidates_run_in_collected_forks_of_one_server(make_sandbox, tmp_path):
    python = make_venv(tmp_path / "venv", "django", "asgiref", "sqlparse")
    sandbox = make_sandbox("process", find_environment(Path(ROOT), str(python), {}))
    with open_pool(sandbox, FILES, test_args=ARGUMENTS) as pool:
        responses = [
            run_patched(
                pool,
                TEST,
                {"shop/models.py": MODELS.replace("> 50", comparison)},
                limit_cpu_time=True,
                screen=True,
            )
            for comparison in ("> 51", "< 50", ">= 50")
        ]
    assert [outcomes(each)["test_limit"] for each in responses] == ["failed", "failed", "passed"]
    for response in responses:
        assert (response.exit_info.mode, response.exit_info.declined) == (Mode.COLLECTED_FORK, "")
    first, second = (each.reports[0].failure.message.split() for each in responses[:2])
    server = first[0]
    assert second[0] == server
    assert server not in (first[1], second[1])
