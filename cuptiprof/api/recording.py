"""`record`, which watches code that runs once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from cuptiprof import keywords
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.errors import InputError
from cuptiprof.experiments.sampled import SampledMode, sampled_job, sampling
from cuptiprof.keywords import refuses_unknown_keywords
from cuptiprof.recording.embedded import EmbeddedRecorder
from cuptiprof.result import Result


class Recording:
    """What `record` gives its block. `result` is ready once the block has ended, even by an exception."""

    def __init__(self, results: ResultBuilder, recorder: EmbeddedRecorder) -> None:
        self._results = results
        self._recorder: EmbeddedRecorder | None = recorder

    def range(self, name: str) -> AbstractContextManager[None]:
        """Names the launches inside, for `result.by_range()` and the trace. It waits for nothing."""
        if not self._recorder:
            raise InputError("This recording has ended. Put the range inside `with cuptiprof.record()`.")
        return self._recorder.range(keywords.range_name(name))

    @property
    def result(self) -> Result:
        if self._recorder:
            raise InputError("The result is not ready inside `with cuptiprof.record()`. Read it after the block.")
        return self._results.result()


@refuses_unknown_keywords
def record(
    *, device: int | None = None, timeout: float | str | None = None, stacks: bool = True
) -> AbstractContextManager[Recording]:
    """Traces the code in a `with` block and samples its kernels' counters, as `cuptiprof run` does for a program.

    The code runs once, at its own pace. The block's end waits for its GPU work, for at most `timeout` seconds.
    With `stacks=False`, launches get no op, module or line.
    """
    job = sampled_job(SampledMode(workloads=None), locals())
    job.check(None)

    @contextmanager
    def recorded() -> Iterator[Recording]:
        results = ResultBuilder("record", job)
        with sampling(job, results) as (_, recorder):
            recording = Recording(results, recorder)
            try:
                with recorder.range(None):
                    yield recording
            finally:
                recording._recorder = None

    return recorded()
