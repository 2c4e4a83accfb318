"""A LoRA fine-tune of a small Llama-shaped model with random weights."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig

from tensors import DEVICE, report

torch.use_deterministic_algorithms(True)
torch.utils.deterministic.fill_uninitialized_memory = False
config = LlamaConfig(
    hidden_size=1536,
    intermediate_size=4096,
    num_hidden_layers=3,
    num_attention_heads=12,
    num_key_value_heads=12,
    vocab_size=2048,
)
with torch.device(DEVICE):
    base = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
adapters = LoraConfig(r=8, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
model = get_peft_model(base, adapters).train()
trained = [weight for weight in model.parameters() if weight.requires_grad]
optimizer = torch.optim.AdamW(trained, lr=1e-3)
tokens = torch.randint(config.vocab_size, (2, 64), device=DEVICE)

losses = []
for _ in range(3):
    loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.detach())
assert losses[-1] < losses[0], f"it learned nothing: {losses}"
report([*losses, *trained])
