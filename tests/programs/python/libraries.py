"""NVIDIA's libraries, each on operands that together are over twice the budget."""

import ctypes
import sys

import torch

from tensors import DEVICE, OVER_TWICE_THE_BUDGET, WIDTH, matrices, noise, report


def cublas():
    weights = matrices()
    rows = noise(256, WIDTH)
    for weight in weights:
        rows = torch.tanh(torch.addmm(weight[0], rows, weight))
        weight.addmm_(rows.T, rows, alpha=1e-4)
    # On recent cards the kernels for 16-bit types take their pointers in TMA descriptors.
    for weight in weights:
        rows = torch.tanh(rows.half() @ weight.half()).float()
    return [rows, *weights]


def multiply_batch(blas, left, right, products):
    """The kernel's arguments point only at the tables."""
    tables = [
        torch.tensor([matrix.data_ptr() for matrix in operands], device=DEVICE)
        for operands in (left, right, products)
    ]
    a, b, c = (ctypes.c_void_p(table.data_ptr()) for table in tables)
    one, zero = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0))
    handle = ctypes.c_void_p(torch.cuda.current_blas_handle())
    as_they_are, sizes = (0, 0), (WIDTH, 64, WIDTH)
    status = blas.cublasSgemmBatched(
        handle, *as_they_are, *sizes, one, a, WIDTH, b, WIDTH, zero, c, WIDTH, len(left)
    )
    assert status == 0, f"cublasSgemmBatched returned {status}"


def cublas_batched():
    blas = ctypes.CDLL(f"libcublas.so.{torch.version.cuda.split('.')[0]}")
    operands = matrices()
    for _ in range(2):
        for first in range(0, len(operands), 2):
            six = (operands * 2)[first : first + 6]
            multiply_batch(blas, six[0:2], six[2:4], six[4:6])
    # For many small systems, PyTorch builds the tables with a kernel.
    triangles = noise(256, 32, 32).div_(32).triu_() + torch.eye(32, device=DEVICE)
    for operand in operands:
        sides = operand.view(-1, 32, 32)[:256]
        sides.copy_(torch.linalg.solve_triangular(triangles, sides, upper=True))
    return operands


def cudnn():
    torch.backends.cudnn.deterministic = True
    batches = [noise(16, 64, 64, 64) for _ in range(OVER_TWICE_THE_BUDGET)]
    assert torch.backends.cudnn.is_acceptable(batches[0]), "PyTorch would not use cuDNN"
    filters = noise(64, 64, 3, 3).div_(24).requires_grad_()
    for batch in batches:
        features = torch.nn.functional.conv2d(batch.requires_grad_(), filters, padding=1)
        features.backward(features.detach())
        batch.detach().copy_(batch.grad)
        batch.grad = None
    return [filters.grad, *batches]


def cufft():
    signals = [torch.view_as_complex(noise(512, 4096, 2)) for _ in range(OVER_TWICE_THE_BUDGET)]
    for transform in (torch.fft.fft, torch.fft.ifft2):
        for signal in signals:
            signal.copy_(transform(signal, norm="ortho"))
    return signals


def cusolver():
    torch.backends.cuda.preferred_linalg_library("cusolver")
    operands = matrices()
    for index, operand in enumerate(operands):
        block = operand[:512, :512]
        positive_definite = torch.addmm(torch.eye(512, device=DEVICE), block, block.T)
        if index % 2:
            block.copy_(torch.linalg.cholesky(positive_definite))
        else:
            block.copy_(torch.linalg.solve(positive_definite, block))
    return operands


def small_integers(*shape):
    return torch.randint(-2, 3, shape, device=DEVICE).float()


def sparse_matrix(size, per_row):
    band = size // per_row
    columns = torch.randint(band, (size, per_row), device=DEVICE)
    columns += torch.arange(0, size, band, device=DEVICE)
    row_starts = torch.arange(0, (size + 1) * per_row, per_row, device=DEVICE)
    values = small_integers(size * per_row)
    return torch.sparse_csr_tensor(
        row_starts, columns.flatten(), values, (size, size), check_invariants=False
    )


def cusparse():
    """Sums of small integers are exact, so the order of cuSPARSE's atomics does not matter."""
    size = 32768
    operands = [sparse_matrix(size, 64) for _ in range(14)]  # 24 MiB each
    dense = small_integers(size, 16)
    for operand in operands * 2:
        dense = (operand @ dense) % 5 - 2
    return [dense]


programs = (cublas, cublas_batched, cudnn, cufft, cusolver, cusparse)
report({program.__name__: program for program in programs}[sys.argv[1]]())
