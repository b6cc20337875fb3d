import json
from pathlib import Path

from repairer.record.runs import list_runs
from tests.tui.records import repaired
from tests.tui.user import watching

ACTIVE = "[/b][@click=app.quit]\x1b]0;x\x07\x9b\r\u202e"
SPELT_OUT = r"[/b][@click=app.quit]\x1b]0;x\x07\x9b"
# Fields whose values the record's format fixes, or that name a kind of block.
FIXED = {"event", "phase", "command", "stop_reason", "confidence", "type", "role"}
FIXED_VALUES = {"tests", "compiler", "applies", "guard", "compiles", "targets", "covering"}
FIXED_VALUES |= {"suite", "repeat", "control"}


def activated(value):
    if isinstance(value, dict):
        return {key: item if key in FIXED else activated(item) for key, item in value.items()}
    if isinstance(value, list):
        return [activated(item) for item in value]
    return ACTIVE + value if isinstance(value, str) and value not in FIXED_VALUES else value


async def test_no_markup_or_escape_in_any_field_takes_effect_on_any_screen():
    repaired("runs/other")
    record = repaired("runs/this", warnings=("A warning.",))
    lines = [json.dumps(activated(json.loads(line))) for line in record.read_text().splitlines()]
    record.write_text("\n".join(lines) + "\n")
    options = {"apply": lambda record: ACTIVE, "others": list_runs(Path("runs"))}
    async with watching(record, (120, 30), **options) as user:
        for key in [*"23456", "escape", *"1", "escape", *"G3", *"ay", "s", "escape", "o"]:
            await user.press(key)
            await user.sees(SPELT_OUT)
            assert not set(user.screen) & set("\x1b\x07\x9b\r\u202e")
