"""The most that cuptiprof accepts of each kind of input. Each is far above real use."""

from cuptiprof.errors import InputError

TEXT_FILE_BYTES = 4 << 20  # a metric list or a section file
KERNEL_FILE_BYTES = 64 << 20  # PTX, cubin or CUDA source
RESULT_FILE_BYTES = 2 << 30
WORKLOAD_CHARACTERS = 1 << 16
NESTING = 32  # of brackets, section blocks and ranges
LIST_ENTRIES = 20_000  # in metric lists and sections, before patterns expand and duplicates go
METRICS = 5_000
PASSES = 256
RANGES = 1_000_000
REPEATS = 100_000
SWEEP_POINTS = 10_000
TIMELINE_SAMPLES = 20_000


def require(count: int, most: int, what: str, cure: str) -> None:
    if count > most:
        raise InputError(f"{count:,} {what} is over the limit of {most:,}. {cure}")
