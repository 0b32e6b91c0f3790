"""A backend for the real Kernel Tuner, whose launches go to the stand-in."""

from kernel_tuner.backends.nvcuda import CudaFunctions
from kernel_tuner.observers import BenchmarkObserver

from support.fake.driver_api import PRIMARY

MOST_THREADS = 512


class Stopwatch(BenchmarkObserver):
    """Every backend brings one, for `time`."""

    def get_results(self):
        return {"time": self.dev.last.duration / 1e6}


def backend_on(fake):
    """Each kernel reads its first argument `laps` times."""

    class Backend(CudaFunctions):
        def __init__(self, device, iterations, compiler_options, observers):
            fake.context = PRIMARY
            self.name, self.max_threads, self.env = "Fake GPU", 1024, {"pci_bus_id": f"0000:0{device}"}
            self.observers = [*observers, Stopwatch()]
            self.green_ctx_cache, self.allocations = {}, []
            for observer in self.observers:
                observer.register_device(self)

        def ready_argument_list(self, arguments):
            return [fake.array(each.nbytes) for each in arguments]

        def compile(self, kernel_instance):
            return kernel_instance

        def run_kernel(self, func, gpu_args, threads, grid, stream=None):
            if threads[0] > MOST_THREADS:
                raise RuntimeError("CUDA Driver error: CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES")
            self.last = gpu_args[0].read(name=func.name, laps=func.params["laps"])

        def synchronize(self):
            fake.machine.drain()

        start_event = stop_event = synchronize

        def kernel_finished(self):
            return fake.machine.advance()

    return Backend
