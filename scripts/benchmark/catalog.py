"""What can be run, in which modes, and how it shrinks for a smaller card."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

GIB = 2**30
ROOT = Path(__file__).resolve().parents[2]
WORKLOAD_FOLDER = ROOT / "scripts" / "workloads"
TEST_FOLDER = ROOT / "tests" / "programs" / "python"
# Left free for the context, its modules and the library's headroom.
CONTEXT_GIB = 2.0


@dataclass(frozen=True)
class Mode:
    name: str
    preloaded: bool = True
    policy: str | None = None  # None: no budget
    overlap: str | None = None  # None: the library's default
    is_slow: bool = False  # running out of time is no failure
    is_tier: bool = False  # below host memory; only for the workloads that name it
    of_baseline: bool = False  # with the second library

    @property
    def label(self) -> str:
        return f"{self.name}-baseline" if self.of_baseline else self.name

    def budget_of(self, budget_bytes: int) -> int:
        """Beside a disk, the host gets as much as the device, and the two are not enough."""
        return budget_bytes * 3 // 4 if self.name == "disk" else budget_bytes

    @property
    def is_peer(self) -> bool:
        return self.name == "offload"


FITS = Mode("fits")
MODES = (
    Mode("resident", preloaded=False),
    FITS,
    Mode("learned", policy="learned"),
    Mode("compress", policy="learned", is_tier=True),
    Mode("disk", policy="learned", is_tier=True),
    Mode("learned-off", policy="learned", overlap="off"),
    Mode("lru", policy="lru", is_slow=True),
    Mode("lru-off", policy="lru", overlap="off", is_slow=True),
    Mode("first-fit", policy="first-fit", is_slow=True),
    Mode("offload", preloaded=False, is_slow=True),
)


def with_baseline(modes: Sequence[Mode]) -> list[Mode]:
    """Each preloaded mode twice, with the second library first."""
    return [
        replace(mode, of_baseline=of_baseline)
        for mode in modes
        for of_baseline in ((True, False) if mode.preloaded else (False,))
    ]


@dataclass(frozen=True)
class Peer:
    """The program's own way to run in about the budget."""

    flag: str
    share_of_budget: float | None = None  # if the flag takes a size in GiB
    modules: tuple[str, ...] = ()

    def flags(self, budget_bytes: int) -> list[str]:
        size = [str(budget_bytes / GIB * self.share_of_budget)] if self.share_of_budget else []
        return [self.flag, *size]


# For weights. Activations need the rest.
WEIGHT_SHARE = 0.75


@dataclass(frozen=True)
class Knob:
    """A flag of a workload that its peak memory grows with."""

    flag: str
    default: int
    least: int
    gib_each: float


@dataclass(frozen=True)
class Workload:
    name: str
    script: Path  # or a compiled program, relative to the build folder
    peak_gib: float  # an estimate, used only to choose sizes
    budget_gib: float
    modules: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    phases: tuple[str, ...] = ()
    knob: Knob | None = None
    takes_steps: bool = True
    peer: Peer | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    # For a program that allocates a pool and uses only this much of it.
    used_gib: float = math.inf
    # For a row that reads less in a step than the budget leaves out.
    read_gib: Mapping[str, float] = field(default_factory=dict)
    passes: int = 1  # over its memory, in a step
    tier_modes: tuple[str, ...] = ()
    # Those that wait for the link to carry floats. Compression should not slow the others.
    compressible_rows: tuple[str, ...] = ()
    model_variable: str | None = None  # that must name a file of the user's

    def rows(self, phases: tuple[str, ...]) -> list[str]:
        return [f"{self.name}-{phase}" for phase in phases] or [self.name]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([self.name, *self.rows(self.phases)]))

    @property
    def is_python(self) -> bool:
        return self.script.suffix == ".py"


WORKLOADS = (
    Workload(
        "llm",
        WORKLOAD_FOLDER / "llm.py",
        peak_gib=17.3,
        budget_gib=8,
        modules=("torch", "transformers"),
        phases=("decode", "prefill"),
        knob=Knob("--layers", default=32, least=2, gib_each=0.406),
        peer=Peer("--offload", WEIGHT_SHARE, ("accelerate",)),
        tier_modes=("compress", "disk"),
        compressible_rows=("llm-decode",),
    ),
    Workload(
        "train",
        WORKLOAD_FOLDER / "train.py",
        peak_gib=34.9,
        budget_gib=16,
        modules=("torch", "transformers"),
        knob=Knob("--batch", default=8, least=1, gib_each=2.3),
    ),
    Workload(
        "arrays",
        WORKLOAD_FOLDER / "arrays.py",
        peak_gib=16.5,
        budget_gib=8,
        modules=("cupy",),
        phases=("tiles", "lookup"),
        read_gib={"arrays-lookup": 0.5},
    ),
    Workload(
        "jax-mlp",
        WORKLOAD_FOLDER / "jax_mlp.py",
        peak_gib=18,
        budget_gib=6,
        modules=("jax",),
        takes_steps=False,
        used_gib=13,
    ),
    Workload(
        "moe",
        WORKLOAD_FOLDER / "moe.py",
        peak_gib=14.1,
        budget_gib=6,
        modules=("torch",),
        knob=Knob("--layers", default=16, least=2, gib_each=0.875),
    ),
    Workload(
        "server",
        WORKLOAD_FOLDER / "server.py",
        peak_gib=15.1,
        budget_gib=8,
        modules=("torch",),
        knob=Knob("--layers", default=40, least=4, gib_each=0.375),
    ),
    Workload(
        "convnet",
        WORKLOAD_FOLDER / "convnet.py",
        peak_gib=15.9,
        budget_gib=8,
        modules=("torch",),
        knob=Knob("--batch", default=192, least=16, gib_each=0.075),
    ),
    Workload(
        "epochs",
        WORKLOAD_FOLDER / "epochs.py",
        peak_gib=16.1,
        budget_gib=8,
        modules=("torch",),
        knob=Knob("--layers", default=32, least=4, gib_each=0.4375),
    ),
    Workload(
        "solvers",
        WORKLOAD_FOLDER / "solvers.py",
        peak_gib=8.7,
        budget_gib=4,
        modules=("torch",),
        knob=Knob("--systems", default=16384, least=1024, gib_each=8.5 / 16384),
    ),
    Workload(
        "streams",
        WORKLOAD_FOLDER / "streams.py",
        peak_gib=13.3,
        budget_gib=6,
        modules=("torch",),
        knob=Knob("--layers", default=24, least=2, gib_each=0.5),
        passes=3,
    ),
    Workload(
        "noise",
        WORKLOAD_FOLDER / "noise.py",
        peak_gib=12.1,
        budget_gib=8,
        modules=("torch",),
        phases=("read", "write"),
        knob=Knob("--blocks", default=96, least=8, gib_each=0.125),
        tier_modes=("compress",),
    ),
    Workload(
        "blocks",
        WORKLOAD_FOLDER / "blocks.py",
        peak_gib=11.2,
        budget_gib=6,
        modules=("torch", "triton"),
        phases=("eager", "custom", "graph"),
        knob=Knob("--blocks", default=56, least=8, gib_each=0.1875),
        peer=Peer("--offload", WEIGHT_SHARE),
    ),
    Workload(
        "lora",
        WORKLOAD_FOLDER / "lora.py",
        peak_gib=34,
        budget_gib=20,
        modules=("torch", "transformers", "peft"),
        peer=Peer("--cap", 1),
        used_gib=15,
    ),
    Workload(
        "diffusion",
        WORKLOAD_FOLDER / "diffusion.py",
        peak_gib=16.4,
        budget_gib=8,
        modules=("torch", "transformers", "accelerate", "diffusers"),
        peer=Peer("--offload"),
    ),
    Workload(
        "generate",
        WORKLOAD_FOLDER / "generate.py",
        peak_gib=4.3,
        budget_gib=2,
        modules=("torch", "transformers", "triton"),
        passes=16,
    ),
    Workload(
        "flax-train",
        WORKLOAD_FOLDER / "flax_train.py",
        peak_gib=18,
        budget_gib=8,
        modules=("jax", "flax", "optax"),
        peer=Peer("--offload"),
        used_gib=16.4,
    ),
    # The sizes are those of Llama-3-8B in Q8_0 and Qwen3-30B-A3B in Q4_0.
    *(
        Workload(
            name,
            Path("demo/llama_steps"),
            peak_gib,
            budget_gib,
            arguments=(name, variable),
            phases=("prefill", "decode"),
            peer=Peer("--offload", WEIGHT_SHARE),
            read_gib={"llama-moe-decode": 0.6},  # the experts that a token reads from the host
            model_variable=variable,
        )
        for name, variable, peak_gib, budget_gib in (
            ("llama-dense", "BENCH_DENSE_GGUF", 9, 5),
            ("llama-moe", "BENCH_MOE_GGUF", 17.5, 9),
        )
    ),
    # GPU tests whose right result is also a speed.
    *(
        Workload(name, script, 4, 2, modules, arguments, takes_steps=False)
        for name, script, modules, arguments in (
            ("grouped-moe", TEST_FOLDER / "grouped_moe.py", ("torch",), ()),
            ("gil-callback", TEST_FOLDER / "gil_callback.py", (), ()),
            ("textures", Path("tests/indirect_access"), (), ("textures",)),
            ("wait-value", Path("tests/host_waits"), (), ("wait-value",)),
            ("poller", Path("tests/host_waits"), (), ("poller",)),
        )
    ),
)

PYTORCH_ALLOCATORS: Mapping[str, Mapping[str, str]] = {
    "native": {},
    "expandable": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "async": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
}


def with_allocator(workload: Workload, allocator: str) -> Workload:
    if "torch" not in workload.modules:
        return workload
    return replace(workload, environment={**workload.environment, **PYTORCH_ALLOCATORS[allocator]})


@dataclass(frozen=True)
class Plan:
    """A workload as sized for one card."""

    workload: Workload
    phases: tuple[str, ...]
    flags: tuple[str, ...]
    budget_bytes: int
    fits_resident: bool
    has_budget: bool = True
    settings: Mapping[str, str] = field(default_factory=dict)  # Spillway's others, by key

    def subject(self, name: str) -> str:
        return ":".join([name, *(f"{key}={value}" for key, value in self.settings.items())])

    def modes_among(self, modes: Sequence[Mode]) -> list[Mode]:
        """With no budget, `fits` takes the place of every policy."""
        if self.has_budget:
            return list(modes)
        own = (replace(FITS, of_baseline=m.of_baseline) if m.policy else m for m in modes)
        return list(dict.fromkeys(own))

    @property
    def rows(self) -> list[str]:
        return self.workload.rows(self.phases)


def plan_for_card(workload: Workload, phases: tuple[str, ...], free_bytes: int) -> Plan:
    """Shrinks the workload until it can run resident, and its budget in proportion.

    One that cannot shrink enough keeps its full size, and has no resident run.
    """
    room_gib = free_bytes / GIB - CONTEXT_GIB
    peak_gib = workload.peak_gib
    flags: tuple[str, ...] = ()
    if peak_gib > room_gib and (knob := workload.knob):
        change = int((room_gib - peak_gib) // knob.gib_each)
        if knob.default + change >= knob.least:
            flags = (knob.flag, str(knob.default + change))
            peak_gib += change * knob.gib_each
    budget_gib = min(workload.budget_gib * (peak_gib / workload.peak_gib), room_gib)
    quarters = max(int(budget_gib * 4), 1)
    return Plan(workload, phases, flags, quarters * GIB // 4, peak_gib <= room_gib)
