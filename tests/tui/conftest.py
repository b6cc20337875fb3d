import pytest

from tests.tui.records import searching


@pytest.fixture(autouse=True)
def fixed_environment(tmp_path, monkeypatch):
    """Relative paths and a known theme, so that every screen is the same everywhere."""
    monkeypatch.chdir(tmp_path)
    for name in ("NO_COLOR", "COLORFGBG", "TEXTUAL_THEME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def run():
    """A search that is half way, and alive until it is closed."""
    run = searching()
    yield run
    run.close()
