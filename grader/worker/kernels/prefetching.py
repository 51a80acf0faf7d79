"""Builds the sparse matrices of many batches ahead of their training steps.

A step evicts the code that builds them from the processor's caches, so they cost more between steps.
"""

import itertools
from collections.abc import Iterable, Iterator

import torch
from torch import nn
from torch_geometric.data import Batch
from torch_geometric.nn import GCNConv

from grader.protocol.graphs import ATOM_FEATURE_SIZES
from grader.worker.kernels import atoms, gcn

PREFETCHED_BATCH_COUNT = 16


def prefetch_batches(batches: Iterable[Batch], model: nn.Module) -> Iterator[Batch]:
    """Yield batches, with their matrices in the caches of the fast kernels if those are installed."""
    if GCNConv.forward is not gcn.run_gcn_conv:
        yield from batches
        return
    has_gcn, iterator = any(type(module) is GCNConv for module in model.modules()), iter(batches)
    while chunk := list(itertools.islice(iterator, PREFETCHED_BATCH_COUNT)):
        factors = [atoms.factorize_atoms(batch.x, ATOM_FEATURE_SIZES) for batch in chunk]
        matrices = [pair[0] for pair in factors if pair]
        if has_gcn:
            matrices += filter(
                None, (gcn.get_propagation_matrix(batch.edge_index, len(batch.x)) for batch in chunk)
            )
        for matrix, transposed in itertools.product(matrices, {False, torch.is_grad_enabled()}):
            matrix.get_csr_arrays(transposed)
        yield from chunk
