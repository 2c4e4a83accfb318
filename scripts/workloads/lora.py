"""LoRA fine-tuning on batches of random length. The live tensors peak at 15 GiB, but PyTorch's
cache grows past 30 unless it is refused memory. It outgrows 20 in the third step.

--cap GIB runs the peer instead: a card of that size, on which PyTorch trims its cache.
"""

import argparse
import os
import random

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

import torch
import transformers.models.llama.modeling_llama  # noqa: F401 (else it loads on first use)
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig

from harness import await_gpu, measure

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--cap", type=float, metavar="GIB")
args = parser.parse_args()
await_gpu()
if args.cap:
    torch.cuda.set_per_process_memory_fraction(args.cap * 2**30 / torch.cuda.mem_get_info()[1])

torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
torch.utils.deterministic.fill_uninitialized_memory = False
torch.backends.cuda.enable_cudnn_sdp(False)  # it would plan anew for every length
config = LlamaConfig(
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=16,
    num_attention_heads=32,
    num_key_value_heads=8,
    vocab_size=128256,
    tie_word_embeddings=True,
)
with torch.device("cuda"):
    base = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
adapters = LoraConfig(r=16, target_modules=["q_proj", "k_proj", "v_proj", "o_proj"])
model = get_peft_model(base, adapters).train()
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-4)
lengths = random.Random(0)


def twenty_batches() -> bytes:
    losses = []
    for _ in range(20):
        tokens = torch.randint(3, 1000, (4, lengths.randint(128, 1024) // 8 * 8)).cuda()
        loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return repr(losses).encode()


measure("lora", twenty_batches, args.steps)
