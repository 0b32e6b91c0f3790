"""Starts the guest in a command's Python processes, where cuptiprof was installed without its C library.

Every Python in the command runs this, however old. It then gives way to the one that it hides.
"""

import os
import sys

_here = os.path.dirname(__file__)
sys.path[:] = [folder for folder in sys.path if folder != _here]
_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError:
    sys.modules["sitecustomize"] = _this

if sys.version.startswith(os.environ.get("CUPTIPROF_VERSION", "none")):
    exec(os.environ["CUPTIPROF_BOOT"])
