"""One rank of DistributedDataParallel over NCCL. torchrun starts it."""

import torch
import torch.distributed as distributed

from tensors import WIDTH, Layers, noise, report, train_step

torch.cuda.set_device(0)
distributed.init_process_group("nccl")
model = torch.nn.parallel.DistributedDataParallel(Layers(12), device_ids=[0])
losses = [train_step(model, noise(64, WIDTH)) for _ in range(3)]
gathered = torch.empty_like(model.module.weights[0])
for weight in model.parameters():
    # With one rank a sum is no work at all, but an average runs one of NCCL's kernels.
    distributed.all_reduce(weight.detach(), distributed.ReduceOp.AVG)
    distributed.all_gather_into_tensor(gathered, weight.detach())
report([*losses, gathered, *model.parameters()])
distributed.destroy_process_group()
