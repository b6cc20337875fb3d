"""`repairer lessons`."""

from repairer.cli.output import say
from repairer.record.runs import runs_dir_of
from repairer.run.inputs import absolute
from repairer.run.memory import Memory


def lessons_command(path: str, clear: bool, runs_dir: str | None) -> None:
    directory = absolute(path)
    memory = Memory(runs_dir_of(runs_dir), directory)
    if clear and memory.clear():
        say(f"Forgot the lessons for {directory}.")
    elif lessons := memory.read():
        for lesson in lessons:
            say(f"- {lesson}")
    else:
        say(f"There are no lessons for {directory}; `repairer fix --memory` keeps them.")
