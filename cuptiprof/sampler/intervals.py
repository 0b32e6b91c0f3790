"""Chooses each window's interval and length. A short interval tells kernels apart, and a long one reaches further."""

from __future__ import annotations

USUAL_NS, USUAL_SAMPLES = 10_000, 1500
_SAMPLES_FOR_A_STEP = 5000
_CHOICES_NS = (2_000, 5_000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000)
_SAMPLES_A_KERNEL = 6
_COARSER = 5
_TURN = 8  # windows with one interval, since changing it takes as long as three windows
_FAR_OFF = 10  # times the fine interval, or a tenth of it: then the turn is not waited out
_ALL_BUSY = 0.9
_LEAST_BUSY = 0.2  # of a window, for it to say how the program works
# Where the host keeps the GPU waiting, work is sparse: its kernels stand so far apart that a long interval separates
# them too. In short windows of that, decoding keeps up with the launches, and so rare kernels are not missed.
_SPARSE_NS, _SPARSE_SAMPLES = 40_000, 450
_SPARSE_BUSY, _SPARSE_APART_NS = 1 / 3, 2 * _SPARSE_NS  # the most of a window, and the least between two launches
_SPARSE_FROM, _SPARSE_UNTIL = 400, 6000  # launches in such windows in a row. A model's first step shows fewer


class Intervals:
    """Starts with the usual interval. While the GPU stays busy, a fine and a coarse one then take turns."""

    def __init__(self) -> None:
        self.start_over()

    def start_over(self) -> None:
        self._chosen_ns = USUAL_NS  # for work that is not sparse
        self._windows = 0  # that were busy, since the GPU was last left alone
        self._sparse_launches = 0

    @property
    def _is_sparse(self) -> bool:
        """Now and then sparse work gets a shorter interval again, for its kernels that do follow each other closely."""
        return self._sparse_launches % _SPARSE_UNTIL >= _SPARSE_FROM

    @property
    def next_ns(self) -> int:
        return _SPARSE_NS if self._is_sparse else self._chosen_ns

    @property
    def next_samples(self) -> int:
        """A brief loop ends before the coarse interval's turn, so one window before that reaches over a whole step.

        It is not among the first, since an autotuner's work is often followed by a loop that its decoding would hide.
        """
        if self._is_sparse:
            return _SPARSE_SAMPLES
        return _SAMPLES_FOR_A_STEP if self._windows == _TURN // 2 else USUAL_SAMPLES

    def learn(self, window_ns: int, busy_ns: int, launches: int) -> None:
        """`busy_ns` is the length of the window's samples in which any kernel ran."""
        room_ns = window_ns * (2 if self._is_sparse else 1)  # long samples look busier, and a change is dear
        looks_sparse = busy_ns < _SPARSE_BUSY * room_ns and launches * _SPARSE_APART_NS <= room_ns
        self._sparse_launches = self._sparse_launches + launches if looks_sparse else 0
        if self._is_sparse or (busy_ns < _LEAST_BUSY * window_ns and self.next_samples == USUAL_SAMPLES):
            return
        self._windows += 1
        apart_ns = busy_ns / (launches + 1)
        fine = max((each for each in _CHOICES_NS if each * _SAMPLES_A_KERNEL <= apart_ns), default=_CHOICES_NS[0])
        turn, place = divmod(self._windows, _TURN)
        is_too_fine = fine >= _FAR_OFF * self._chosen_ns and busy_ns > _ALL_BUSY * window_ns
        if not place and turn % 2 == 0:
            self._chosen_ns = min(fine * _COARSER, _CHOICES_NS[-1])
        elif not place or is_too_fine or self._chosen_ns >= _FAR_OFF * fine:
            self._chosen_ns = fine
