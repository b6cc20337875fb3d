import pytest

from repairer.run.setup import drift_warnings
from repairer_sandboxes import messages
from tests.sandboxes.helpers import encoded
from tests.support.repos import write_files

SITE = "lib/python3.11/site-packages"
INSTALLED = {
    "pyvenv.cfg": "",
    f"{SITE}/PyYAML-6.0.dist-info/RECORD": "yaml/__init__.py,,\n",
    f"{SITE}/sphinx-8.0.dist-info/RECORD": "sphinx/__init__.py,,\n",
    f"{SITE}/pytest-8.0.dist-info/RECORD": "pytest/__init__.py,,\n",
    f"{SITE}/urllib3-2.0.dist-info/RECORD": "urllib3/__init__.py,,\n",
}
PROJECT = {
    "requirements.txt": "pyyaml==5.4\nsphinx==7.0\npytest==7.0\nurllib3==1.26\n",
    "shop.py": "def load():\n    import yaml\n",
    "test_shop.py": "import pytest\n",
    "docs/conf.py": "import sphinx\n",
}


@pytest.mark.parametrize(
    ("loaded", "message", "drift"),
    [
        (["pytest", "urllib3"], "assert 1 == 2", None),
        (["pytest", "urllib3", "yaml"], "assert 1 == 2", "pyyaml is 6.0, not 5.4"),
        (["pytest"], "cannot import name 'X' from 'urllib3.util'", "urllib3 is 2.0, not 1.26"),
    ],
)
def test_only_a_mismatch_that_could_matter_is_warned_of(tmp_path, loaded, message, drift):
    python = write_files(tmp_path, INSTALLED) / "bin/python"
    failed = messages.TestReport("test_shop.py", "failed", failure=messages.Failure("E", message))
    warnings = drift_warnings(encoded(PROJECT), python, loaded, [failed])
    if drift:
        assert len(warnings) == 1
        assert f"requirements.txt: {drift};" in warnings[0]
    else:
        assert warnings == []
