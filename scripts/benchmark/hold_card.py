"""Makes the card small: takes all but so many bytes, and keeps them until its input ends."""

import ctypes
import sys


def hold_all_but(left_bytes: int) -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    context, address = ctypes.c_void_p(), ctypes.c_uint64()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    if error := (
        cuda.cuInit(0)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        or cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(free.value - left_bytes))
    ):
        sys.exit(f"cannot hold the card: CUDA error {error}")


if __name__ == "__main__":
    hold_all_but(int(sys.argv[1]))
    print("{}", flush=True)
    sys.stdin.read()
