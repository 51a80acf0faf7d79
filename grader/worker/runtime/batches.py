"""Turns the judge's arrays into the PyG objects that student code expects."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.nn import global_add_pool, global_max_pool, global_mean_pool

from grader.protocol.graphs import Molecules

POOLS = {"mean": global_mean_pool, "add": global_add_pool, "max": global_max_pool}
# Batch() creates a new class on every call, so this instantiates the resulting class directly.
DataBatch = functools.partial(type.__call__, type(Batch()))


def create_data(x: Any, **arrays: np.ndarray) -> Data:
    """Return a Data object. x is a matrix, or the (shape, flat indices, values) of its non-zero entries."""
    if isinstance(x, tuple):
        shape, positions, values = x
        features = torch.zeros(shape, dtype=torch.float32).put_(torch.tensor(positions), torch.tensor(values))
    else:
        features = torch.tensor(x)
    return Data(x=features, **{name: torch.tensor(array) for name, array in arrays.items()})


class MoleculeLoader:
    """Yields the batches of PyG's DataLoader, sliced from packed arrays instead of collated per graph."""

    def __init__(self, molecules: Molecules, part: str, batch_size: int, device: str = "cpu") -> None:
        self.molecules, self.batch_size, self.shuffle = molecules, batch_size, part == "train"
        self.graphs, self.device = molecules.split[part], device

    def __len__(self) -> int:
        return -(-len(self.graphs) // self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        graphs = self.graphs[torch.randperm(len(self.graphs)).numpy()] if self.shuffle else self.graphs
        batches = _iterate_batches(self.molecules, graphs, self.batch_size)
        return batches if self.device == "cpu" else (batch.to(self.device) for batch in batches)

    @property
    def dataset(self) -> list[Data]:
        return [graph for batch in self for graph in batch.to_data_list()]

    def batch(self, graphs: np.ndarray) -> Batch:
        return next(_iterate_batches(self.molecules, graphs, len(graphs)))


def _iterate_batches(molecules: Molecules, graphs: np.ndarray, batch_size: int) -> Iterator[Batch]:
    """Yield batches of graphs. The epoch is reordered at once, so a batch is one slice of each array."""
    atom_counts, bond_counts = molecules.atom_counts[graphs], molecules.bond_counts[graphs]
    atoms, atom_ptr = _concatenate_ranges(molecules.atom_counts, graphs)
    bonds, bond_ptr = _concatenate_ranges(molecules.bond_counts, graphs)
    index_in_batch = np.arange(len(graphs)) % batch_size
    first_atom = atom_ptr[:-1] - atom_ptr[np.arange(len(graphs)) - index_in_batch]
    x, batch_vector = molecules.atoms.take(atoms, 0), index_in_batch.astype(np.int32).repeat(atom_counts)
    endpoints = molecules.bonds.take(bonds, 0) + first_atom.astype(np.int32).repeat(bond_counts)[:, None]
    # OGB lists each bond forward and then backward.
    edge_index = np.stack([endpoints.ravel(), endpoints[:, ::-1].ravel()])
    edge_attr, edge_ptr = molecules.bond_features.take(bonds.repeat(2), 0), 2 * bond_ptr
    del atoms, bonds, endpoints

    for start in range(0, len(graphs), batch_size):
        ptr, batch_edge_ptr = (
            atom_ptr[start : start + batch_size + 1],
            edge_ptr[start : start + batch_size + 1],
        )
        nodes, edges = slice(ptr[0], ptr[-1]), slice(batch_edge_ptr[0], batch_edge_ptr[-1])
        ptr, batch_edge_ptr = ptr - ptr[0], batch_edge_ptr - batch_edge_ptr[0]
        batch = DataBatch(
            x=_copy_to_long_tensor(x[nodes]),
            edge_index=_copy_to_long_tensor(edge_index[:, edges]),
            edge_attr=_copy_to_long_tensor(edge_attr[edges]),
            y=_copy_to_long_tensor(molecules.y[graphs[start : start + batch_size], None]),
            batch=_copy_to_long_tensor(batch_vector[nodes]),
            ptr=_copy_to_long_tensor(ptr),
        )
        # to_data_list() needs these attributes to split the batch.
        batch._num_graphs = len(ptr) - 1
        batch._slice_dict = {
            "x": ptr,
            "edge_index": batch_edge_ptr,
            "edge_attr": batch_edge_ptr,
            "y": range(len(ptr)),
        }
        batch._inc_dict = {"x": None, "edge_index": batch.ptr, "edge_attr": None, "y": None}
        yield batch


def _concatenate_ranges(counts: np.ndarray, graphs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated row indices of graphs, and each graph's start offset among them."""
    starts, ptr = np.cumsum(counts) - counts, np.concatenate([[0], np.cumsum(counts[graphs])])
    return np.arange(ptr[-1]) + np.repeat(starts[graphs] - ptr[:-1], counts[graphs]), ptr


def _copy_to_long_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array).to(torch.long, copy=True)
