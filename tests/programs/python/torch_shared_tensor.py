"""Two processes take turns to write one CUDA tensor, while each pages data of its own."""

import torch

from reporting import digest_of
from tensors import DEVICE, WIDTH, matrices, on_host, report, stir

TURNS = 3
PARENT_MARK, CHILD_MARK = 1, 2


def write(tensor, mark):
    tensor.mul_(3).add_(mark)


def take_turn(shared, mark, own_data):
    stir(own_data)
    write(shared, mark)
    torch.cuda.synchronize()


def child(pipe):
    own_data = matrices()
    shared = pipe.recv()
    for _ in range(TURNS):
        pipe.recv()
        take_turn(shared, CHILD_MARK, own_data)
        pipe.send("your turn")
    del shared
    pipe.send(digest_of(on_host(own_data)))


def parent():
    context = torch.multiprocessing.get_context("spawn")
    pipe, childs_end = context.Pipe()
    process = context.Process(target=child, args=(childs_end,), daemon=True)
    process.start()
    childs_end.close()

    expected = torch.arange(WIDTH * WIDTH, dtype=torch.int32)
    shared = expected.to(DEVICE, copy=True)
    own_data = matrices()
    stir(own_data)  # so the tensor has been evicted by the time it is shared
    pipe.send(shared)
    for _ in range(TURNS):
        take_turn(shared, PARENT_MARK, own_data)
        pipe.send("your turn")
        pipe.recv()
        write(expected, PARENT_MARK)
        write(expected, CHILD_MARK)
        assert torch.equal(shared.cpu(), expected), "a write was lost"
    childs_digest = torch.tensor(list(pipe.recv().encode()))
    process.join()
    assert process.exitcode == 0, f"the child ended with {process.exitcode}"
    report([shared, childs_digest, *own_data])


if __name__ == "__main__":
    parent()
