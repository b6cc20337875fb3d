"""`batch` takes every option of `fix`, or says why not."""

import click
import pytest

from repairer.batch.tasks import OUTPUT_OPTIONS, read_tasks
from repairer.cli.main import batch, fix
from repairer.settings.model import describe_settings
from tests.support.repos import write_files

OPTIONS = [option for option in fix.params if isinstance(option, click.Option)]
SETTINGS = {setting.name for setting in describe_settings()}


def test_each_option_of_fix_is_taken_alike_or_refused_with_a_reason():
    ours = {option.name: option for option in batch.params}
    assert [option.opts for option in OPTIONS if option.name not in ours] == []
    for option in OPTIONS:
        twin = ours[option.name]
        if twin.expose_value:
            for part in ("opts", "envvar", "is_flag", "multiple", "default"):
                assert getattr(twin, part) == getattr(option, part), option.opts
            assert option.name in {*SETTINGS, *OUTPUT_OPTIONS, "as_json"}, (
                f"{option.opts} is dropped"
            )
        else:
            with pytest.raises(click.UsageError, match=f"not take {option.opts[0]}, because"):
                twin.callback(None, twin, True)


@pytest.mark.parametrize("name", OUTPUT_OPTIONS)
def test_what_is_not_a_setting_reaches_the_task_too(tmp_path, name):
    file = write_files(tmp_path, {"tasks": '{"id": "a", "repo": "a"}'}) / "tasks"
    (option,) = (option for option in OPTIONS if option.name == name)
    assert read_tasks(file, {name: option.is_flag or "other"}) != read_tasks(file, {})
