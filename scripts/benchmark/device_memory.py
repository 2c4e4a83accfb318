"""A process's peak device memory, sampled through the real NVML from outside the preload."""

import ctypes
from dataclasses import dataclass
from typing import Protocol


class MemorySource(Protocol):
    def card_bytes(self) -> int | None: ...
    def process_bytes(self, pid: int) -> int | None: ...


class _CardMemory(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_uint64) for name in ("total", "free", "used"))


class _ProcessInfo(ctypes.Structure):
    _fields_ = (
        ("pid", ctypes.c_uint),
        ("used", ctypes.c_uint64),
        ("gpu_instance", ctypes.c_uint),
        ("compute_instance", ctypes.c_uint),
    )


class Nvml:
    """Answers None where NVML, the card or the figure is not available."""

    _NOT_AVAILABLE = 2**64 - 1

    def __init__(self, uuid: str) -> None:
        self._device = ctypes.c_void_p()
        try:
            self._library = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            return
        if self._library.nvmlInit_v2() != 0:
            return
        device = ctypes.byref(self._device)
        for prefix in ("GPU-", "MIG-"):
            if self._library.nvmlDeviceGetHandleByUUID((prefix + uuid).encode(), device) == 0:
                return
        count = ctypes.c_uint()
        self._library.nvmlDeviceGetCount_v2(ctypes.byref(count))
        if count.value == 1:
            self._library.nvmlDeviceGetHandleByIndex_v2(0, device)

    def card_bytes(self) -> int | None:
        memory = _CardMemory()
        if not self._device or self._library.nvmlDeviceGetMemoryInfo(
            self._device, ctypes.byref(memory)
        ):
            return None
        return int(memory.used)

    def process_bytes(self, pid: int) -> int | None:
        processes = (_ProcessInfo * 256)()
        count = ctypes.c_uint(len(processes))
        if not self._device or self._library.nvmlDeviceGetComputeRunningProcesses_v3(
            self._device, ctypes.byref(count), processes
        ):
            return None
        for process in processes[: count.value]:
            if process.pid == pid and process.used != self._NOT_AVAILABLE:
                return int(process.used)
        return None


@dataclass(frozen=True)
class DevicePeak:
    bytes: int
    per_process: bool  # else the rise in the whole card's use


class PeakSampler:
    """Make one before the process starts. In a container, NVML often lists no process."""

    def __init__(self, source: MemorySource) -> None:
        self._source = source
        self._card_before = source.card_bytes()
        self._rises: list[int] = []
        self._uses: list[int] = []

    def sample(self, pid: int) -> None:
        if (used := self._source.process_bytes(pid)) is not None:
            self._uses.append(used)
        elif self._card_before is not None and (card := self._source.card_bytes()) is not None:
            self._rises.append(max(card - self._card_before, 0))

    def peak(self) -> DevicePeak | None:
        samples = self._uses or self._rises
        return DevicePeak(max(samples), per_process=bool(self._uses)) if samples else None
