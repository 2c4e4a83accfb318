"""A workload for the simulated driver: each step touches every one of 40 pages."""

import ctypes

from harness import measure

cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
pages = [ctypes.c_uint64() for _ in range(40)]
assert not cuda.cuInit(0)
assert not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
assert not cuda.cuCtxSetCurrent(context)
for number, page in enumerate(pages):
    assert not cuda.cuMemAlloc_v2(ctypes.byref(page), ctypes.c_size_t(2 << 20))
    assert not cuda.cuMemsetD8_v2(page, number, ctypes.c_size_t(2 << 20))


def step():
    contents = ctypes.create_string_buffer(2 << 20)
    result = b""
    for page in pages:
        assert not cuda.cuMemcpyDtoH_v2(contents, page, ctypes.c_size_t(2 << 20))
        result += contents[:8]
    return result


measure("simulated", step, 1)
