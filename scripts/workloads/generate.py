"""Transformers' `generate` with a static cache, compiled into CUDA graphs. The model has 4 GiB of
random bf16 weights, and each step makes 16 tokens.
"""

import argparse

import torch
import transformers.models.llama.modeling_llama  # noqa: F401 (else it loads on first use)
from transformers import AutoModelForCausalLM, CompileConfig, LlamaConfig

from harness import await_gpu, measure

TOKENS = 16

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=6)
args = parser.parse_args()
await_gpu()

torch.manual_seed(0)
# Few wide layers, since each takes seconds to compile.
config = LlamaConfig(
    hidden_size=8192,
    intermediate_size=28672,
    num_hidden_layers=2,
    num_attention_heads=64,
    num_key_value_heads=8,
    vocab_size=32000,
)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
prompt = torch.randint(config.vocab_size, (1, 32)).cuda()


def step() -> bytes:
    tokens = model.generate(
        prompt,
        min_new_tokens=TOKENS,
        max_new_tokens=TOKENS,
        do_sample=False,
        cache_implementation="static",
        compile_config=CompileConfig(mode="reduce-overhead"),
    )
    return bytes(tokens.cpu().numpy().tobytes())


measure("generate", step, args.steps)
