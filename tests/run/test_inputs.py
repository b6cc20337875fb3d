"""What the user gives: --issue, --instructions and a patch file, and warnings about them."""

import pytest

from repairer.settings.load import with_files_read
from repairer.settings.model import Settings
from repairer.stops import Stop
from tests.run.project import PATCH


@pytest.fixture(params=["issue", "instructions"])
def read(request):
    option = request.param
    return lambda given: getattr(with_files_read(Settings(**{option: str(given)})), option)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_file_is_read_whole_in_any_unicode_encoding(read, tmp_path, encoding):
    text = "The café's total is wrong.\n" * 10_000 + "It should be 15."
    (tmp_path / "bug.log").write_text(text, encoding)
    assert read(tmp_path / "bug.log") == text


def test_a_file_over_the_limit_is_refused(read, tmp_path):
    (tmp_path / "bug.log").write_bytes(b"x" * (9 << 20))
    with pytest.raises(Stop, match="over the limit of 8 MB"):
        read(tmp_path / "bug.log")


@pytest.mark.parametrize("name", ["bug.log", "logs/BUG.TXT", "issue.md", "./report", "~/no/bug"])
def test_a_missing_file_is_not_taken_for_the_text(read, name):
    with pytest.raises(Stop, match="There is no file"):
        read(name)


@pytest.mark.parametrize(
    "text", ["crashes", "calc.area", "see bug.log", "https://x.invalid/a.html"]
)
def test_other_text_is_kept(read, text):
    assert read(text) == text


def test_issue_text_that_the_model_cannot_see_gets_a_warning(repairer, project, tmp_path):
    (tmp_path / "bug.log").write_text("café.\n" * 30_000 + "The area is wrong.", "cp1252")
    done = repairer.fix(project, "--dry-run", "--issue", tmp_path / "bug.log")
    assert "The area is wrong." in done.stderr
    assert any("--issue has 180,018 characters" in text for text in done.result["warnings"])
    assert any("--issue are unreadable" in text for text in done.result["warnings"])


@pytest.mark.parametrize(
    "patch, cause",
    [
        (PATCH[: PATCH.index("+    return")].encode(), "is cut short"),
        (PATCH.replace("* height", "* height  # für").encode("cp1252"), "save the patch as UTF-8"),
    ],
)
def test_a_damaged_patch_file_is_refused_before_any_test_runs(repairer, project, patch, cause):
    done = repairer.verify(patch, project)
    assert done.reason == "bad_input" and cause in done.result["message"]
    assert not done.events("baseline_measured")


def test_a_warning_is_printed_once(repairer, project):
    miscounted = PATCH.replace("-1,2 +1,2", "-1,9 +1,9").encode()
    done = repairer("verify", "-", project, stdin=miscounted)
    assert done.status == 0
    for printed in (done, repairer("watch"), repairer("show")):
        assert (printed.stdout + printed.stderr).count("were recounted") == 1
