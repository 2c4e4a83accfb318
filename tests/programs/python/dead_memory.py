"""Each way in which memory that PyTorch has freed can still matter, under heavy paging.

Every situation checks its own data and reports on a line of its own, so one run shows them all.
"""

import ctypes
import sys
import threading
import time
import traceback

import torch
from torch.profiler import ProfilerActivity, profile

from tensors import DEVICE, WIDTH, Layers, matrices, noise, report, stir, train_step

COUNT = WIDTH * WIDTH
THREADS = 256
COPY_PTX = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry copy_words(.param .u64 to, .param .u64 source) {
  .reg .b32 %r<5>;
  .reg .b64 %rd<5>;
  ld.param.u64 %rd1, [to];
  ld.param.u64 %rd2, [source];
  mov.u32 %r1, %ctaid.x;
  mov.u32 %r2, %ntid.x;
  mov.u32 %r3, %tid.x;
  mad.lo.s32 %r1, %r1, %r2, %r3;
  mul.wide.u32 %rd3, %r1, 4;
  add.s64 %rd1, %rd1, %rd3;
  add.s64 %rd2, %rd2, %rd3;
  ld.u32 %r4, [%rd2];
  st.u32 [%rd1], %r4;
  ret;
}
"""


def pattern(offset, device=DEVICE):
    """Whole numbers, which a float holds exactly."""
    return torch.arange(COUNT, dtype=torch.float32, device=device).add_(offset).view(WIDTH, WIDTH)


def expect(tensor, wanted):
    found = tensor.cpu()
    wrong = int((found != wanted).sum())
    assert wrong == 0, f"{wrong} values are wrong, and {int(found.isnan().sum())} are NaN"


class RawCopy:
    """A kernel that takes plain addresses, as an extension's does."""

    def __init__(self):
        self.driver = ctypes.CDLL("libcuda.so.1")
        module, self.function = ctypes.c_void_p(), ctypes.c_void_p()
        assert self.driver.cuModuleLoadData(ctypes.byref(module), COPY_PTX) == 0
        found = self.driver.cuModuleGetFunction(ctypes.byref(self.function), module, b"copy_words")
        assert found == 0

    def __call__(self, to, source):
        values = [ctypes.c_uint64(to), ctypes.c_uint64(source)]
        arguments = (ctypes.c_void_p * 2)(*map(ctypes.addressof, values))
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        shape = (COUNT // THREADS, 1, 1, THREADS, 1, 1)
        assert self.driver.cuLaunchKernel(self.function, *shape, 0, stream, arguments, None) == 0


def read_shared_tensor(pipe):
    torch.zeros(1, device=DEVICE)
    shared = pipe.recv()
    pipe.send("opened")
    pipe.recv()
    is_right = torch.equal(shared.cpu(), pattern(7, "cpu"))
    del shared
    pipe.send(is_right)


class Situations:
    def __init__(self, expands):
        self.expands = expands
        context = torch.multiprocessing.get_context("spawn")
        self.pipe, other_end = context.Pipe()
        self.reader = context.Process(target=read_shared_tensor, args=(other_end,), daemon=True)
        if not expands:
            self.reader.start()
        other_end.close()
        self.ballast = matrices()
        self.copy = RawCopy()
        self.results = []

    def press(self):
        """Ends every grace of this thread, and then pushes all else off the device."""
        for _ in range(2):
            stir(self.ballast)
            torch.cuda.current_stream().synchronize()

    def reused_blocks(self):
        tensors = [pattern(i) for i in range(6)]
        for turn in range(1, 4):
            tensors[turn] = tensors[turn + 2] = None
            self.press()
            tensors[turn], tensors[turn + 2] = pattern(turn), pattern(turn + 2)
        self.press()
        for i, tensor in enumerate(tensors):
            expect(tensor, pattern(i, "cpu"))

    def training_on_growing_batches(self):
        model = Layers(6)
        self.results += [train_step(model, noise(rows, WIDTH)) for rows in (512, 3072, 64, 4096)]
        self.results += [weight.detach().cpu() for weight in model.parameters()]

    def record_stream(self):
        source, side = pattern(1), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000_000)
            doubled = source * 2
        source.record_stream(side)
        del source
        self.press()
        side.synchronize()
        expect(doubled, pattern(1, "cpu") * 2)

    def freed_temporary(self):
        source, copied = pattern(2), pattern(0)
        address = source.t().contiguous().data_ptr()
        for _ in range(6):
            presser = threading.Thread(target=self.press)
            presser.start()
            presser.join()
            self.copy(copied.data_ptr(), address)
        expect(copied, pattern(2, "cpu").t())

    def empty_cache(self):
        kept, freed = pattern(3), [pattern(0) for _ in range(4)]
        del freed
        self.press()
        torch.cuda.empty_cache()
        later = pattern(4)
        self.press()
        expect(kept, pattern(3, "cpu"))
        expect(later, pattern(4, "cpu"))

    def dlpack(self):
        capsule = torch.utils.dlpack.to_dlpack(pattern(5))
        self.press()
        expect(torch.from_dlpack(capsule), pattern(5, "cpu"))

    def profiler(self):
        activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA]
        with profile(activities=activities, profile_memory=True) as profiled:
            pattern(0)
            self.press()
            tensor = pattern(6)
            self.press()
        expect(tensor, pattern(6, "cpu"))
        most = max(event.device_memory_usage for event in profiled.events())
        assert most >= 4 * COUNT, "the profiler heard of no tensor"

    def mem_pool(self):
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            kept = pattern(8)
            pattern(0)
        self.press()
        with torch.cuda.use_mem_pool(pool):
            later = pattern(9)
        self.press()
        expect(kept, pattern(8, "cpu"))
        expect(later, pattern(9, "cpu"))
        del kept, later

    def graphs_sharing_a_pool(self):
        source, copied = pattern(0), pattern(0)
        writer, reader = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        torch.add(source, 1)
        with torch.cuda.graph(writer):
            address = torch.add(source, 1).data_ptr()
        with torch.cuda.graph(reader, pool=writer.pool()):
            self.copy(copied.data_ptr(), address)
        for offset in (10, 20):
            source.copy_(pattern(offset))
            writer.replay()
            self.press()
            reader.replay()
            expect(copied, pattern(offset + 1, "cpu"))

    def compiled_graphs(self):
        """The graphs are managed as with mode="reduce-overhead", but no kernel is compiled."""

        @torch.compile(backend="cudagraphs")
        def halves(tensor):
            middle = (tensor + 1) * 2
            torch._dynamo.graph_break()
            return (middle - 2) / 2

        for offset in range(4):
            torch.compiler.cudagraph_mark_step_begin()
            result = halves(pattern(offset))
            self.press()
            expect(result, pattern(offset, "cpu"))
        segments = torch.cuda.memory_snapshot()
        assert any(s["segment_pool_id"] != (0, 0) for s in segments), "no graph was made"

    def shared_with_another_process(self):
        self.pipe.send(pattern(7))
        self.pipe.recv()
        self.press()
        self.pipe.send("read it")
        assert self.pipe.recv(), "the other process read wrong values"
        self.reader.join()

    def all(self):
        # Sharing an expandable segment takes the right to trace the other process, and not every
        # PyTorch has pools of them.
        plain_only = [] if self.expands else [self.mem_pool, self.shared_with_another_process]
        return [
            self.reused_blocks,
            self.training_on_growing_batches,
            self.record_stream,
            self.freed_temporary,
            self.empty_cache,
            self.dlpack,
            self.profiler,
            self.graphs_sharing_a_pool,
            self.compiled_graphs,
            *plain_only,
        ]


def main():
    situations = Situations(expands=sys.argv[1] == "expandable")
    failed = []
    for situation in situations.all():
        start, verdict = time.monotonic(), "ok"
        try:
            situation()
        except Exception:
            verdict = traceback.format_exc().strip().splitlines()[-1]
            traceback.print_exc()
            failed.append(f"{situation.__name__}: {verdict}")
        print(f"{situation.__name__}: {verdict} ({time.monotonic() - start:.1f} s)", flush=True)
    if failed:
        sys.exit("\n".join(failed))
    report([*situations.results, *situations.ballast])


if __name__ == "__main__":
    main()
