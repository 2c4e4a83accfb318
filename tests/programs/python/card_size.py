"""Under the preload, CUDA, NVML and nvidia-smi all tell of the card that SPILLWAY_SIZE names."""

import os
import subprocess

import pynvml
import torch

from tensors import matrices, report, stir

MIB = 2**20


def total_in_nvidia_smi(uuid):
    query = ["nvidia-smi", "-i", uuid, "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query, text=True, timeout=60)) * MIB


data = matrices()
stir(data)
torch.cuda.synchronize()
properties = torch.cuda.get_device_properties(0)
uuid = f"GPU-{properties.uuid}"
pynvml.nvmlInit()
card = pynvml.nvmlDeviceGetHandleByUUID(uuid)
cuda_free, cuda_total = torch.cuda.mem_get_info()
nvml = pynvml.nvmlDeviceGetMemoryInfo(card)
nvml_v2 = pynvml.nvmlDeviceGetMemoryInfo(card, version=pynvml.nvmlMemory_v2)
totals = {
    "mem_get_info": cuda_total,
    "properties": properties.total_memory,
    "nvml": nvml.total,
    "nvml_v2": nvml_v2.total,
    "nvidia-smi": total_in_nvidia_smi(uuid),
}
frees = {"mem_get_info": cuda_free, "nvml": nvml.free, "nvml_v2": nvml_v2.free}
print(f"total: {totals}\nfree: {frees}\nused: {nvml.used}, {nvml_v2.used} + {nvml_v2.reserved}")

# The bare driver's own figures differ by what it reserves, and change with other processes.
if size := int(os.environ.get("SPILLWAY_SIZE", "0")):
    assert set(totals.values()) == {size}
    assert set(frees.values()) == {cuda_free}
    assert 0 < cuda_free <= size - torch.cuda.memory_reserved()
    assert nvml.used == nvml_v2.used + nvml_v2.reserved == size - cuda_free
report(data)
