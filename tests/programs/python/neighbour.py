"""Takes all of the card but the MiB of its argument, says so, and lasts until its input ends."""

import ctypes
import sys

driver = ctypes.CDLL("libcuda.so.1")
context, address = ctypes.c_void_p(), ctypes.c_void_p()
free, total = ctypes.c_size_t(), ctypes.c_size_t()
assert driver.cuInit(0) == 0
assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert driver.cuCtxSetCurrent(context) == 0
assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
taken = ctypes.c_size_t(free.value - int(sys.argv[1]) * 2**20)
assert driver.cuMemAlloc_v2(ctypes.byref(address), taken) == 0
print("taken", flush=True)
sys.stdin.read()
