"""Installs a copy of the checkout from a wheel, an sdist and a git URL, with no network."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from support.tools import ROOT, tool

FORMS = ("wheel", "sdist", "git")
_LEFTOVERS = shutil.ignore_patterns("__pycache__", "*.so")


class Install(NamedTuple):
    """A folder that pip has put cuptiprof in. Its dependencies are this environment's."""

    folder: Path

    def run(self, *command):
        """Outside the checkout, with this copy first on both paths."""
        first = {"PATH": self.folder / "bin", "PYTHONPATH": self.folder}
        paths = {name: os.pathsep.join(filter(None, (str(first[name]), os.environ.get(name)))) for name in first}
        return subprocess.run(
            command, cwd=self.folder.parent, env=os.environ | paths, capture_output=True, text=True, timeout=120
        )


def install_all(folder):
    """A future `Install` for each form, so that a failure or a skip shows in that form's test."""
    with ThreadPoolExecutor(len(FORMS)) as pool:
        return {form: pool.submit(_install, form, folder / form) for form in FORMS}


def _install(form, folder):
    source = _copy_checkout(folder / "source")
    requirement = _commit(source) if form == "git" else _build(form, source, folder / "dist")
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-compile"]
    _call(sys.executable, "-m", "pip", "install", *options, "--target", folder / "site", requirement, cwd=folder)
    shutil.rmtree(source)
    return Install(folder / "site")


def _copy_checkout(copy):
    for name in ("cuptiprof", "cli", "ptx"):
        shutil.copytree(ROOT / name, copy / name, ignore=_LEFTOVERS)
    for path in ROOT.iterdir():
        if path.is_file() and path.name != ".git":  # which is a file in a worktree
            shutil.copy(path, copy)
    return copy


def _build(form, source, output):
    _call(sys.executable, "-m", "build", f"--{form}", "--no-isolation", "--outdir", output, source, cwd=source.parent)
    [built] = output.iterdir()
    return built


def _commit(source):
    git = [tool("git"), "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "--all"], ["commit", "--message", "Copy"]):
        _call(*git, *step, cwd=source)
    return f"git+{source.as_uri()}"


def _call(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}  # set in a hook
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
