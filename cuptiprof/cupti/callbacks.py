"""Calls back into Python when the host program launches a kernel, calls the driver, or marks an NVTX range."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, nullcontext
from ctypes import c_uint, c_void_p
from typing import Any, ClassVar

from cuptiprof.cupti import abi, cubins, interrupts
from cuptiprof.cupti.callback_filter import MOST_FUNCTIONS, RELEASES, RETAINS, CallbackFilter
from cuptiprof.cupti.calls import (
    BEGINS_CAPTURE,
    ENDS_CAPTURE,
    LAUNCH_IDS,
    LAUNCH_PARAMETERS,
    RELEASES_CONTEXT,
    RETAINS_CONTEXT,
    DriverCall,
    LaunchCall,
    read_launch,
)
from cuptiprof.cupti.library import library
from cuptiprof.cupti.nvtx import IN_A_DOMAIN, NVTX_IDS, OF_RANGES, NvtxCall, NvtxReader
from cuptiprof.cupti.status import INVALID_PARAMETER, CuptiError

_DRIVER, _RESOURCE, _NVTX = 1, 3, 5  # callback domains
_DRIVER_STARTED = 5  # a resource callback
_OF_MODULES = (6, 8)  # two more: a module has been loaded, and one of its kernels is launched
_ENTER = 0


@functools.cache
def driver_functions() -> dict[str, int]:
    """The id of every function of the driver that this CUPTI can report."""
    ids, name = {}, ctypes.c_char_p()
    for number in range(1, MOST_FUNCTIONS):
        if not library().handle.cuptiGetCallbackName(_DRIVER, number, ctypes.byref(name)) and name.value:
            ids[name.value.decode()] = number
    return ids


def functions_named(starts: tuple[str, ...]) -> set[str]:
    """Returns the driver functions whose names start with one of these."""
    return {name for name in driver_functions() if name.startswith(starts)}


class Subscriber:
    """Listens from construction until `close`, on whichever thread makes the call.

    No capture of a graph begins while another thread holds `lock`, which `launch` is called with.
    A handler must not raise: the exception would be lost in CUPTI.
    """

    current: ClassVar[Subscriber | None] = None  # CUPTI takes one at a time

    def __init__(
        self,
        *,
        launch: Callable[[LaunchCall], None] | None = None,
        launched: Callable[[bool], None] | None = None,  # after each launch, with whether it succeeded
        nvtx: Callable[[NvtxCall], None] | None = None,
        ignores_domain: Callable[[str], bool] | None = None,  # of NVTX, by its name
        forked: Callable[[], None] | None = None,  # in place of all these, for a forked child's driver calls
        lock: threading.RLock | None = None,
    ) -> None:
        self._launch, self._launched, self._nvtx = launch, launched, nvtx
        self._forked = forked
        self._started: Callable[[], None] | None = None
        self._replacements: dict[int, int] = {}  # a graph, for each thread in `replacing_graphs`
        self._lock = lock or threading.RLock()
        self._unheard: set[int] = set()  # threads
        self._captures: list[int] = []  # the thread that began each
        self._ignores_domain = ignores_domain
        self._reader = NvtxReader(self._on_domain)
        self._process = os.getpid()
        self._names = {number: name for name, number in driver_functions().items()}
        self._hears_launches = bool(launch)
        self._of_captures = functions_named((*BEGINS_CAPTURE, ENDS_CAPTURE))
        self._listeners: dict[Callable[[DriverCall], None], frozenset[str]] = {}
        self._wanted: set[str] = set()
        self._heard: set[str] = set()  # those, and the functions of the calls that are under way
        self._timed: set[str] = set()
        self._counted: dict[str, int] = {}
        self._under_way: list[tuple[int, str]] = []  # each call's thread and function
        self._enabling = threading.RLock()
        self._is_silent = self.is_closed = False
        self._filter, self._handle = CallbackFilter(abi.Callback(self._dispatch), IN_A_DOMAIN), c_void_p()
        abi.call("cuptiSubscribe", ctypes.byref(self._handle), *self._filter.arguments)
        self._filter.reset()
        Subscriber.current, self.keeps_cubins = self, False
        try:
            for number in NVTX_IDS.values() if nvtx else ():
                abi.call("cuptiEnableCallback", 1, self._handle, _NVTX, number)
            self._enable()
        except BaseException:
            self.close()
            raise

    @property
    def capturing(self) -> bool:
        return bool(self._captures)

    @property
    def capturing_here(self) -> bool:
        return threading.get_ident() in self._captures

    @property
    def was_finalized(self) -> bool:
        """Whether somebody has called cuptiFinalize while it was listening."""
        if self.is_closed:
            return False
        number, state = LAUNCH_IDS["cuLaunchKernel"], c_uint()
        return bool(abi.status_of("cuptiGetCallbackState", ctypes.byref(state), self._handle, _DRIVER, number))

    def listen_for(self, functions: Collection[str], listener: Callable[[DriverCall], None]) -> None:
        """Sets which functions a listener gets, a launch after `launch`. Each costs the program a call into Python."""
        if functions != self._listeners.get(listener):
            with self._enabling:
                listeners = {**self._listeners, listener: frozenset(functions)}  # a new one, as other threads read it
                self._listeners = {each: wanted for each, wanted in listeners.items() if wanted}
                self._enable()

    def call_at_driver_start(self, started: Callable[[], None]) -> None:
        """Call it inside cuInit. It is called at the end of that, while other threads' CUDA calls are still waiting."""
        self._started = started
        abi.call("cuptiEnableCallback", 1, self._handle, _RESOURCE, _DRIVER_STARTED)

    def hear_launches(self, wanted: bool) -> None:
        """Whether `launch` is called. Without it, the program launches at its own pace."""
        with (
            nullcontext() if wanted else self._lock
        ):  # so that no other thread is inside `launch` when it is turned off
            if wanted != self._hears_launches:
                self._hears_launches = wanted
                self._enable()

    def hear_ranges(self, wanted: bool) -> None:
        """Whether `nvtx` is called. The names that the program registers are heard either way."""
        if self._nvtx and not self._is_silent:
            for number in OF_RANGES:
                abi.call("cuptiEnableCallback", int(wanted), self._handle, _NVTX, number)

    def time_calls(self, functions: Collection[int]) -> None:
        """Has the calls of the driver functions with those ids timed from now on, which needs no Python."""
        if not self._filter.is_built or self._is_silent:
            return
        with self._enabling:
            self._timed = {self._names[number] for number in functions}
            self.take_calls()  # an earlier subscriber's
            for name in self._timed:
                self._switch(name)

    def count_references(self) -> None:
        """Keeps `references` up to date from now on, which needs no Python."""
        if not self._filter.is_built:
            return
        with self._enabling:
            self._counted = {RETAINS_CONTEXT: RETAINS} | dict.fromkeys(functions_named((RELEASES_CONTEXT,)), RELEASES)
            for name in self._counted:
                self._switch(name)

    @property
    def references(self) -> dict[int, int]:
        """For each GPU whose primary context has been retained since then: how often, less its releases."""
        return {device: count for device, count in enumerate(self._filter.references) if count}

    def take_calls(self) -> bytes:
        return self._filter.take_calls() if self._timed else b""

    def _on_domain(self, handle: int, name: str) -> None:
        if self._ignores_domain:
            self._filter.set_domain(handle, ignored=self._ignores_domain(name))

    def keep_cubins(self, wanted: bool) -> None:
        """Whether `cubins.known` gets the code of each kernel that is loaded or launched."""
        self.keeps_cubins = wanted
        for number in _OF_MODULES:
            abi.call("cuptiEnableCallback", int(wanted), self._handle, _RESOURCE, number)

    def _enable(self) -> None:
        """Turns on the callbacks that are wanted, and the others off as soon as no call of theirs is under way.

        CUPTI would else miss that call's return, and give its correlation id to all of the thread's later calls.
        """
        if self._is_silent or os.getpid() != self._process:
            return
        with self._enabling:
            own = {*self._of_captures, *(LAUNCH_IDS if self._hears_launches else ())}
            self._wanted = own.union(*self._listeners.values())
            heard = self._wanted.union(function for _, function in self._under_way[:])
            before, self._heard = self._heard, heard
            for name in heard ^ before:
                self._switch(name)

    def _switch(self, function: str) -> None:
        number, is_heard, is_timed = driver_functions()[function], function in self._heard, function in self._timed
        counted = self._counted.get(function, 0)
        self._filter.set_function(number, for_python=is_heard, timed=is_timed, counted=counted)
        try:
            abi.call("cuptiEnableCallback", int(is_heard or is_timed or bool(counted)), self._handle, _DRIVER, number)
        except CuptiError as error:  # a CUPTI that is newer than the driver names functions which that lacks
            if error.status != INVALID_PARAMETER or function in LAUNCH_IDS:
                raise

    def _note_call(self, function: str, *, entering: bool) -> None:
        call = threading.get_ident(), function
        if entering:
            self._under_way.append(call)
        elif call in self._under_way:
            self._under_way.remove(call)
        if function not in self._wanted:  # at an entry, another thread has only just turned it off
            self._enable()

    @contextmanager
    def replacing_graphs(self, executable: int) -> Iterator[None]:
        """Inside, this thread's graph launches get that graph. Launch an invalid one, to see if the driver obeys."""
        self._replacements[threading.get_ident()] = executable
        try:
            yield
        finally:
            del self._replacements[threading.get_ident()]

    @contextmanager
    def unheard(self) -> Iterator[None]:
        """Inside, no listener gets this thread's calls."""
        self._unheard.add(threading.get_ident())
        try:
            yield
        finally:
            self._unheard.remove(threading.get_ident())

    def fall_silent(self) -> None:
        """Ends all callbacks for good. Unlike `close`, this is safe inside one."""
        self._is_silent = True
        if not self.is_closed:
            abi.status_of("cuptiEnableAllDomains", 0, self._handle)

    def close(self) -> None:
        """Leaves the callbacks to another tool. The other methods may still be called, and do nothing."""
        if self.is_closed:
            return
        Subscriber.current, self._is_silent, self.is_closed = None, True, True
        self._captures.clear()  # whose ends will not be heard
        if os.getpid() == self._process:
            abi.status_of("cuptiUnsubscribe", self._handle)

    def _dispatch(self, _: object, domain: int, number: int, address: int) -> None:
        try:
            if os.getpid() != self._process:
                if self._forked and domain == _DRIVER:
                    self._forked()
            elif domain == _DRIVER:
                self._on_driver(self._names[number], abi.CallbackData.from_address(address))
            elif domain == _RESOURCE and number in _OF_MODULES:
                cubins.known().note(
                    abi.ModuleData.from_address(abi.ResourceData.from_address(address).resourceDescriptor)
                )
            elif domain == _RESOURCE and self._started:
                self._started()
            elif self._nvtx and (call := self._reader.read(number, abi.NvtxData.from_address(address))):
                self._nvtx(call)
        except BaseException as error:
            if not interrupts.is_the_programs(error):
                raise
            interrupts.raise_later(error)

    def _on_driver(self, function: str, data: Any) -> None:
        entering = data.callbackSite == _ENTER
        self._note_call(function, entering=entering)
        succeeded = not entering and not ctypes.c_int.from_address(data.functionReturnValue).value
        is_launch = function.removesuffix("_ptsz") in LAUNCH_PARAMETERS
        begins = function.startswith(BEGINS_CAPTURE)
        if begins and entering:
            with self._lock:
                self._captures.append(threading.get_ident())
        elif (begins and not succeeded) or (function.startswith(ENDS_CAPTURE) and not entering):
            if self._captures:
                self._captures.remove(threading.get_ident() if self.capturing_here else self._captures[0])
        elif is_launch and entering and (executable := self._replacements.get(threading.get_ident())):
            read_launch(function, data, during_capture=False).replace_graph(executable)
        elif is_launch and entering and self._launch and self._hears_launches:
            with self._lock:
                if self._hears_launches:  # still
                    self._launch(read_launch(function, data, during_capture=self.capturing))
        try:
            for listener, functions in self._listeners.items():
                if function in functions and threading.get_ident() not in self._unheard:
                    listener(DriverCall(function, entering, succeeded, data.functionParams, data.correlationId, data))
        finally:
            if is_launch and not entering and self._launched:
                self._launched(succeeded)


@contextmanager
def keeping_cubins() -> Iterator[None]:
    """Through the subscriber that is listening already, or else one of its own."""
    with nullcontext(Subscriber.current) if Subscriber.current else closing(Subscriber()) as subscriber:
        before = subscriber.keeps_cubins
        subscriber.keep_cubins(True)
        try:
            yield
        finally:
            subscriber.keep_cubins(before)
