"""A driver for the real Triton. Its compiler and autotuner run as usual, and its launches go to the stand-in."""

from types import SimpleNamespace

MOST_THREADS = 512


class Tensor:
    """As much of PyTorch's as Triton uses. Its operations are kernels."""

    dtype = "float32"

    def __init__(self, fake, size):
        self._fake, self.array = fake, fake.array(size)

    def data_ptr(self):
        return self.array.allocation.address

    def zero_(self):
        self.array.update(name="zero")

    def clone(self):
        self.array.read(name="clone")
        return self

    def copy_(self, _):
        self.array.update(name="copy")


class TritonDriver:
    """Every kernel takes a tensor, a number of bytes, and how often to read them."""

    def __init__(self, fake):
        self._fake = fake
        self.device = 0
        self.refuses_launch = None  # the number of one, from 1
        self.launches = 0
        self.utils = SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": 227 << 10},
            load_binary=lambda name, *_: (name, name, 32, 0, MOST_THREADS),
            unload_module=lambda module: None,
        )

    def get_current_device(self):
        return self.device

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", 90, 32)

    def get_benchmarker(self):
        return lambda function, return_mode: [self._time_ms(function) for _ in range(3)]

    def _time_ms(self, function):
        function()
        self._fake.machine.drain()
        return self._fake.launches[-1].duration / 1e6

    def launcher_cls(self, source, metadata):
        return self._launch

    def _launch(self, x, y, z, stream, name, packed, described, enter_hook, exit_hook, tensor, size, laps):
        """As in Triton's own launcher, a launch that fails calls no exit hook."""
        enter_hook(described)
        self.launches += 1
        if self.launches == self.refuses_launch:
            raise RuntimeError("Triton Error [CUDA]: invalid argument")
        tensor.array.read(stream, size, name, laps=laps)
        exit_hook(described)
