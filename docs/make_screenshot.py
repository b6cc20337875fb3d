"""Repairs the demo for real, and saves the UI's view of that run as docs/screenshot.svg.

python docs/make_screenshot.py
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from repairer.run.run import apply_run
from repairer_tui.app import RepairerApp
from repairer_tui.commands import Actions

DOCS = Path(__file__).resolve().parent
SIZE = (140, 40)


def repair_demo(runs_dir: str) -> Path:
    command = [Path(sys.executable).with_name("repairer"), "fix", DOCS.parent / "tasks" / "demo"]
    options = ["--json", "--proposer", "templates", "--runs-dir", runs_dir]
    done = subprocess.run([*command, *options], stdout=subprocess.PIPE, check=True)
    return Path(json.loads(done.stdout)["record"])


async def take_screenshot(record: Path) -> str:
    app = RepairerApp(record, Actions(apply=apply_run))
    async with app.run_test(size=SIZE) as pilot:
        await pilot.pause(0.5)
        return app.export_screenshot(title="repairer watch", simplify=True)


def main() -> None:
    for name in ("NO_COLOR", "COLORFGBG", "TEXTUAL_THEME"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as runs_dir:
        picture = asyncio.run(take_screenshot(repair_demo(runs_dir)))
    for path in (runs_dir, DOCS.parent, Path(sys.executable).parent):
        if str(path) in picture:
            raise SystemExit(f"The picture shows {path}, which belongs to this machine.")
    # A page that embeds the picture may not fetch fonts for it, so any monospace must do.
    picture = re.sub(r"\s*@font-face \{.*?\}", "", picture, flags=re.DOTALL)
    # Without this, some viewers drop the leading spaces of each piece of text.
    picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
    (DOCS / "screenshot.svg").write_text(picture, encoding="utf-8")


if __name__ == "__main__":
    main()
