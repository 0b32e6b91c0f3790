"""What an install would bring on another Python or machine, from the metadata on pip's index.

uv does it, since pip evaluates markers for the Python that runs it, whatever it is told.
"""

import ast
import os
import re
import subprocess
import sys
from typing import NamedTuple

from support.tools import ROOT


class Target(NamedTuple):
    python: str
    machine: str

    def __str__(self):
        return f"{self.python}-{self.machine}"


class Unresolved(Exception):
    """With uv's explanation."""


def pip_settings():
    """As `pip install` sees them."""
    listed = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
    return {
        name: ast.literal_eval(value)
        for section in ("global", "install", ":env:")
        for name, value in re.findall(rf"^{section}\.([\w-]+)=(.*)", listed, re.MULTILINE)
    }


class Resolver:
    """Takes wheels only, from the indexes that pip is configured for."""

    def __init__(self, cache):
        self._settings = settings = pip_settings()
        self._command = [sys.executable, "-m", "uv", "pip", "compile", "--no-config", f"--cache-dir={cache}"]
        self._command += [f"--python={sys.executable}", "--no-python-downloads", "--only-binary=:all:"]
        self._command += ["--no-header", "--no-annotate", "--index-strategy=unsafe-best-match"]  # the last as in pip
        for name in ("index-url", "extra-index-url", "trusted-host"):
            self._command += [f"--{name}={each}" for each in settings.get(name, "").split()]
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
        for name, variable in (("cert", "SSL_CERT_FILE"), ("client-cert", "SSL_CLIENT_CERT"), ("proxy", "ALL_PROXY")):
            if name in settings:
                self._environment[variable] = settings[name]

    def obstacle(self):
        """Why the index cannot be used, if it cannot. One small wheel with no dependencies tells."""
        if self._settings.get("no-index", "0").lower() not in ("0", "false", "no", "off"):
            return "pip is configured with no index"
        try:
            done = self._run("nvidia-ml-py", "--verbose", timeout=20, UV_HTTP_RETRIES="0")
        except subprocess.TimeoutExpired:
            return "pip's index did not answer in 20 s"
        if done.returncode:
            return f"pip's index cannot be reached: {done.stderr.splitlines()[-1].strip()}"
        if "streaming wheel" in done.stderr:
            return "pip's index gives metadata only with whole wheels, which would be gigabytes"
        return None

    def resolve(self, target, extras=None, beside=""):
        """The version of each package. With no list of `extras`, cuptiprof is left out."""
        options = [f"--python-version={target.python}", f"--python-platform={target.machine}-manylinux_2_28"]
        if extras is not None:
            options += [ROOT / "pyproject.toml", *(f"--extra={each}" for each in extras)]
        done = self._run(beside, *options, timeout=120)
        if done.returncode:
            raise Unresolved(done.stderr)
        return dict(line.split("==") for line in done.stdout.split())

    def _run(self, requirement, *options, timeout, **variables):
        command, environment = [*self._command, "-", *options], self._environment | variables
        return subprocess.run(
            command, input=requirement, env=environment, capture_output=True, text=True, timeout=timeout
        )
