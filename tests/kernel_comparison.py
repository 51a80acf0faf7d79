"""Compares the outputs and gradients of code under the fast kernels with those under the stock ones."""

import contextlib
import copy
from unittest import mock

import torch
from hypothesis import settings
from hypothesis import strategies as st

from grader.worker import kernels
from grader.worker.kernels import attention, deferred, dropout
from grader.worker.kernels.sparse import SparseMatrix

deterministic = settings(derandomize=True, deadline=None, max_examples=60, database=None)
seeds = st.integers(0, 2**30)


@contextlib.contextmanager
def use_kernels(accelerate=True):
    """Patch in the kernels for inputs of any size, and yield a mock that counts sparse products."""
    minimum_sizes = [(deferred, "MIN_ROWS", 1), (dropout, "MIN_ENTRIES", 1), (attention, "MIN_HEAD_WIDTH", 1)]
    with contextlib.ExitStack() as patches:
        patches.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # as in a worker
        for owner, name, replacement in [*kernels.list_replacements(accelerate), *minimum_sizes]:
            patches.enter_context(mock.patch.object(owner, name, replacement))
        yield patches.enter_context(
            mock.patch.object(
                SparseMatrix, "compute_product", autospec=True, side_effect=SparseMatrix.compute_product
            )
        )


def assert_matches_stock(module, generate_outputs, seed):
    """Compare the outputs and gradients of generate_outputs(module). Return the sparse product count."""

    def record_outputs():
        torch.manual_seed(seed)
        module_copy, outputs = copy.deepcopy(module), []
        parameters = list(module_copy.parameters())
        for output in generate_outputs(module_copy):
            gradients = []
            if output.requires_grad:
                weights = torch.linspace(-1, 1, output.numel(), dtype=output.dtype).view(output.shape)
                loss = (output * weights).sum()
                gradients = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
            outputs.append((output.detach().clone(), gradients))
        return outputs

    with use_kernels(accelerate=False):
        stock = record_outputs()
    with use_kernels() as product_mock:
        torch.testing.assert_close(record_outputs(), stock, rtol=1e-4, atol=1e-4)
    return product_mock.call_count
