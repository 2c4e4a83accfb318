"""How fast a folder's disk reads, in requests like the library's."""

import contextlib
import fcntl
import mmap
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

REQUEST_BYTES = 2 * 2**20
READERS = 16
FILE_BYTES = 2 * 2**30


def read_rate(folder: Path, file_bytes: int) -> float:
    """Bytes a second, past the page cache."""
    offsets = range(0, file_bytes, REQUEST_BYTES)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        block = os.urandom(REQUEST_BYTES)
        for _ in offsets:
            file.write(block)
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with contextlib.suppress(OSError):
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_DIRECT)

        def read_share(reader: int) -> int:
            with mmap.mmap(-1, REQUEST_BYTES) as aligned:
                return sum(
                    os.preadv(file.fileno(), [aligned], at) for at in offsets[reader::READERS]
                )

        started = time.perf_counter()
        with ThreadPoolExecutor(READERS) as readers:
            total = sum(readers.map(read_share, range(READERS)))
        return total / (time.perf_counter() - started)
