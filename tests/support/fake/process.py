"""Import this in a process of a real command: it puts the stand-in in place, and `start_cuda` acts as the driver."""

import builtins
import ctypes
import os

import pytest

from support.fake import Fake
from support.fake.driver_api import PRIMARY

builtins.FAKE = FAKE = Fake(pytest.MonkeyPatch())


def start_cuda():
    if library := os.environ.get("CUDA_INJECTION64_PATH"):
        ctypes.CDLL(library).InitializeInjection()
    FAKE.context = PRIMARY
    return FAKE
