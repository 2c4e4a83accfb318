"""The real programs that run bare and paged, and what each needs."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

MIB = 2**20
PYTHON_PROGRAMS = Path(__file__).resolve().parent / "python"
WORKLOADS = PYTHON_PROGRAMS.parents[2] / "scripts" / "workloads"  # for harness.py


@dataclass(frozen=True)
class Case:
    name: str
    program: str  # a script in python/, or a program in the build's tests/
    arguments: tuple[str, ...] = ()
    modules: tuple[str, ...] = ("torch",)
    tools: tuple[str, ...] = ()
    python_flags: tuple[str, ...] = ()
    budget_mib: int = 128
    variables: Mapping[str, str] = field(default_factory=dict)  # for both runs
    bare_variables: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)  # for the paged run
    paged_processes: int = 1
    logged_event: str | None = None
    drops_memory: bool = False  # some of it must have been dead
    counts_launches: bool = False
    alone: bool = False  # it fills the card, so nothing runs beside it
    must_move: bool = True  # else pages need only be on the host, where kernels can use them
    shards: int = 1  # pairs of processes that run at once, each told its number and this count
    prints_operators: bool = False  # see operator_results.py

    @property
    def needs_the_machine(self) -> bool:
        return self.alone or self.shards > 1

    def command(self, build: Path) -> list[str]:
        if not self.program.endswith(".py"):
            return [str(build / "tests" / self.program), *self.arguments]
        script = str(PYTHON_PROGRAMS / self.program)
        return [sys.executable, *self.python_flags, script, *self.arguments]

    def missing(self) -> list[str]:
        modules = [name for name in self.modules if importlib.util.find_spec(name) is None]
        return modules + [name for name in self.tools if shutil.which(name) is None]


def search_path(variable: str, folders: Iterable[Path]) -> dict[str, str]:
    return {variable: ":".join(filter(None, [os.environ.get(variable), *map(str, folders)]))}


def folders_of_cublas_wheels() -> list[Path]:
    """A machine that only runs the tests may have cuBLAS nowhere else."""
    package = importlib.util.find_spec("nvidia")
    roots = (package and package.submodule_search_locations) or []
    return [found.parent for root in roots for found in Path(root).glob("*/lib/libcublas.so.*")]


WITH_HARNESS = search_path("PYTHONPATH", [WORKLOADS])
WITH_CUBLAS = search_path("LD_LIBRARY_PATH", folders_of_cublas_wheels())
LAYERS_BUDGET_MIB = 1536  # for the programs with about fourteen arrays of 256 MiB


def on_layers(name: str, program: str, mode: str, must_move: bool = True) -> Case:
    return Case(
        name, program, (mode,), modules=(), budget_mib=LAYERS_BUDGET_MIB, must_move=must_move
    )


def on_jax(name: str, program: str, budget_mib: int, **settings: str) -> Case:
    return Case(
        name,
        program,
        modules=("jax",),
        budget_mib=budget_mib,
        variables={"JAX_PLATFORMS": "cuda"},
        # Otherwise the bare run takes three quarters of the real card from the other cases.
        bare_variables={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        settings=settings,
    )


EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
ONE_RANK_ON_LOOPBACK = (
    "--nnodes=1",
    "--nproc-per-node=1",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
)

# The slowest start first.
CASES = (
    Case(
        "PyTorch's operator samples",
        "operator_samples.py",
        modules=("torch", "expecttest"),
        budget_mib=256,
        variables={"CUBLAS_WORKSPACE_CONFIG": ":4096:8"},
        bare_variables={"OPERATOR_PASSES": "2"},
        shards=8,
        prints_operators=True,
    ),
    Case(
        "torch.compile with reduce-overhead",
        "torch_graphs.py",
        ("compiled",),
        modules=("torch", "triton"),
        variables={"TORCHINDUCTOR_COMPILE_THREADS": "1"},
    ),
    Case("dead memory in PyTorch's cache", "dead_memory.py", ("native",), drops_memory=True),
    Case(
        "dead memory in expandable segments",
        "dead_memory.py",
        ("expandable",),
        variables=EXPANDABLE,
        drops_memory=True,
    ),
    Case(
        "LoRA fine-tune with peft",
        "lora.py",
        modules=("torch", "transformers", "peft"),
        budget_mib=160,
        variables={"HF_HUB_OFFLINE": "1", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"},
    ),
    Case(
        "torchrun with NCCL and DistributedDataParallel",
        "torch_distributed.py",
        python_flags=("-m", "torch.distributed.run", *ONE_RANK_ON_LOOPBACK),
        budget_mib=256,
        variables={"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_DEBUG": "WARN"},
    ),
    Case("torch.multiprocessing shares a tensor", "torch_shared_tensor.py", paged_processes=2),
    on_jax("JAX", "jax_layers.py", 192),
    on_jax("JAX trains with lax.scan", "jax_scan.py", 384),
    on_jax(
        "JAX trains with lax.scan in its own arena",
        "jax_scan.py",
        384,
        XLA_PYTHON_CLIENT_ALLOCATOR="bfc",
        SPILLWAY_SIZE="3G",
    ),
    Case("the gate sees every launch that CUPTI sees", "launch_count.py", counts_launches=True),
    Case("Triton kernel", "triton_kernel.py", modules=("torch", "triton")),
    Case("PyTorch's native allocator", "torch_allocators.py", ("native",)),
    Case(
        "PyTorch's expandable segments",
        "torch_allocators.py",
        ("expandable",),
        variables=EXPANDABLE,
    ),
    Case(
        "PyTorch's cudaMallocAsync allocator",
        "torch_allocators.py",
        ("cudaMallocAsync",),
        variables={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
    ),
    Case("torch.cuda.graph", "torch_graphs.py", ("captured",)),
    Case("cuDNN", "libraries.py", ("cudnn",)),
    Case("cuSOLVER", "libraries.py", ("cusolver",)),
    Case("cuSPARSE", "libraries.py", ("cusparse",)),
    Case("cuFFT", "libraries.py", ("cufft",)),
    Case("cuBLAS", "libraries.py", ("cublas",)),
    Case("cuBLAS batched with pointer tables", "libraries.py", ("cublas_batched",)),
    Case("DataLoader with forked workers", "torch_data_loader.py"),
    Case(
        "PyTorch goes on after running out of memory",
        "torch_out_of_memory.py",
        settings={"SPILLWAY_LIMIT": "512M"},
        logged_event="out_of_memory",
    ),
    Case(
        "nvidia-smi and pynvml show SPILLWAY_SIZE",
        "card_size.py",
        modules=("torch", "pynvml"),
        tools=("nvidia-smi",),
        settings={"SPILLWAY_SIZE": str(3072 * MIB)},
    ),
    Case(
        "first library calls on a full card",
        "torch_full_card.py",
        budget_mib=512,
        settings={"SPILLWAY_VRAM": "auto", "SPILLWAY_HEADROOM": "16M"},
        alone=True,
    ),
    Case("Numba kernel", "numba_kernel.py", modules=("numba", "numba_cuda")),
    Case("CuPy kernels", "cupy_kernels.py", ("default",), modules=("cupy",)),
    Case("CuPy's async pool", "cupy_kernels.py", ("async",), modules=("cupy",)),
    Case("shaped like llama.cpp", "llama_shaped", modules=()),
    Case("a kernel stores a pointer in a __device__ variable", "device_variable", modules=()),
    Case(
        "reach: Triton goes by distances between tensors",
        "triton_distances.py",
        modules=("torch", "triton"),
    ),
    Case(
        "reach: Numba compiles addresses into a kernel",
        "numba_capture.py",
        modules=("numba", "numba_cuda"),
        budget_mib=LAYERS_BUDGET_MIB,
    ),
    Case(
        "reach: PyTorch's grouped GEMM",
        "grouped_moe.py",
        budget_mib=LAYERS_BUDGET_MIB,
        variables=WITH_HARNESS,
    ),
    *(
        Case(
            f"reach: cuBLAS batches across allocations, {way}",
            f"cublas_batches_{way}",
            modules=(),
            budget_mib=512,
            variables=WITH_CUBLAS,
        )
        for way in ("linked", "dlsym")
    ),
    on_layers("reach: a kernel writes a pointer table", "indirect_access", "expert-table"),
    on_layers("reach: a pointer table is empty at first", "indirect_access", "expert-table-warmup"),
    on_layers("reach: pointers lie 128 KiB into an upload", "indirect_access", "deep-upload"),
    on_layers("reach: memsets write a pointer", "indirect_access", "memset-pointer"),
    on_layers("reach: kernels get only textures", "indirect_access", "textures"),
    on_layers("graph: a conditional node", "graph_kinds", "conditional", must_move=False),
    on_layers("graph: programmatic edges", "graph_kinds", "programmatic"),
    on_layers("graph: a launch from the device", "graph_kinds", "device-launch", must_move=False),
    on_layers("host wait: a stream waits for a value", "host_waits", "wait-value", must_move=False),
    on_layers("host wait: a kernel polls a flag", "host_waits", "poller", must_move=False),
    Case(
        "host wait: a callback needs the GIL",
        "gil_callback.py",
        modules=(),
        budget_mib=LAYERS_BUDGET_MIB,
        variables=WITH_HARNESS,
        must_move=False,
    ),
)
