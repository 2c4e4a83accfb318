"""PyTorch's own samples of its operators, while another thread keeps pages moving.

operator_samples.py SHARD SHARDS prints a JSON line for each pass over each operator of a shard;
../operator_results.py compares them. OPERATOR_PASSES is the number of passes, and OPERATOR_SAMPLES
the most samples of an operator.
"""

import hashlib
import itertools
import json
import math
import os
import random
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.utils._pytree import tree_leaves

# Importing the samples locks these flags.
torch.backends.cudnn.deterministic = True
torch.backends.cudnn.benchmark = False

from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.testing._internal.common_utils import set_rng_seed  # noqa: E402

from tensors import DEVICE, matrices, report  # noqa: E402

SHARD, SHARDS = map(int, sys.argv[1:])
PASSES = int(os.environ.get("OPERATOR_PASSES", "1"))
MOST_SAMPLES = int(os.environ.get("OPERATOR_SAMPLES", "8"))
DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.complex64, torch.int64, torch.bool)
MIB = 2**20


class Churn:
    """Rewrites and multiplies matrices at random, two for each sample that the program runs.

    Pacing it by the samples keeps it from taking the GPU from the other shards.
    """

    def __init__(self) -> None:
        self.matrices = matrices(40)
        torch.cuda.synchronize()
        self.permits = threading.Semaphore(0)
        self.has_ended = False

    def run(self) -> None:
        choose = random.Random(0).choice
        with torch.cuda.stream(torch.cuda.Stream()):
            while self.permits.acquire() and not self.has_ended:
                torch.mm(choose(self.matrices).neg_(), choose(self.matrices))
                torch.cuda.current_stream().synchronize()

    def end(self) -> None:
        self.has_ended = True
        self.permits.release()


def overwrite_cached_blocks() -> None:
    """Some operators leave part of an output unwritten. Now it holds the same in every run.

    The byte is the one that SPILLWAY_POISON puts into a block that was dropped.
    """
    sizes = [MIB] * 8 + [10 * MIB] * 2
    blocks = [torch.full((size,), 0xFF, dtype=torch.uint8, device=DEVICE) for size in sizes]
    del blocks


def on_host(output: object) -> torch.Tensor:
    if not isinstance(output, torch.Tensor):
        return torch.tensor(list(repr(output).encode()), dtype=torch.uint8)
    dense = output.detach().to_dense()
    return torch.empty(dense.shape, dtype=dense.dtype).copy_(dense).reshape(-1)


def outputs_of(operator, dtype: torch.dtype) -> list[torch.Tensor]:
    overwrite_cached_blocks()
    set_rng_seed(0)
    every = operator.sample_inputs(DEVICE, dtype, set_seed=False)
    samples = list(itertools.islice(every, 8 * MOST_SAMPLES))
    outputs = []
    for sample in samples[:: max(math.ceil(len(samples) / MOST_SAMPLES), 1)]:
        churn.permits.release()
        outputs += tree_leaves(operator(sample.input, *sample.args, **sample.kwargs))
    return [on_host(output) for output in outputs]


def result_of(operator, dtype: torch.dtype, deterministic: bool = True) -> dict[str, object]:
    torch.use_deterministic_algorithms(deterministic)
    try:
        outputs = outputs_of(operator, dtype)
    except Exception as error:
        torch.cuda.synchronize()  # after a fault this raises too, and ends the program
        if deterministic and "deterministic" in str(error):
            return result_of(operator, dtype, deterministic=False)
        return {"error": type(error).__name__, "message": str(error)[:200]}
    digest, magnitude = hashlib.sha256(), 0.0
    for output in outputs:
        digest.update(output.view(torch.uint8).numpy())
        magnitude += output.to(torch.complex128).abs().nan_to_num(0, 0).log1p().sum().item()
    return {"bits": digest.hexdigest()[:16], "magnitude": magnitude, "deterministic": deterministic}


warnings.simplefilter("ignore")
churn = Churn()
with ThreadPoolExecutor(1) as thread:
    churning = thread.submit(churn.run)
    try:
        for operator in op_db[SHARD::SHARDS]:
            supported = operator.supported_dtypes(DEVICE)
            dtypes = [dtype for dtype in DTYPES if dtype in supported]
            for dtype in dtypes[:1] * PASSES:
                line = {"operator": operator.full_name, **result_of(operator, dtype)}
                print(json.dumps(line), flush=True)
    finally:
        churn.end()
    churning.result()
# How often each was negated depends on the threads' pace.
report(matrix.abs()[::16] for matrix in churn.matrices)
