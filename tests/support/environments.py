"""Python environments for the projects under repair, made from what is installed here."""

import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

PYTEST = ("pytest", "pluggy", "iniconfig", "packaging", "pygments")


def make_venv(directory, *distributions):
    """Only pytest and the named extras, so that it starts quickly. Gives the interpreter."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory], check=True)
    for name in (*PYTEST, *distributions):
        installed = metadata.distribution(name)
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            source, copy = Path(installed.locate_file(top)), site_packages(directory) / top
            if source.is_dir():
                shutil.copytree(source, copy, dirs_exist_ok=True)
            else:
                shutil.copy2(source, copy)
    return Path(directory, "bin/python")


def site_packages(venv):
    return next(Path(venv).glob("lib/python*/site-packages"))
