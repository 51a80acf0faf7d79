"""The lab's datasets. This file is provided; the grader always uses its own copy."""

from typing import Any

import numpy as np

ROOT = "datasets"


def get_cora() -> Any:
    """2,708 papers with their words (x), citations in both directions (edge_index) and topics (y)."""
    from torch_geometric.data import Data
    from torch_geometric.datasets import Planetoid

    cora = Planetoid(ROOT, "Cora")[0]
    return Data(x=cora.x, edge_index=cora.edge_index, y=cora.y)


def get_molecules() -> Any:
    """MolHIV's 1,443 active molecules and every sixth other one, as a Batch with each one's `scaffold`."""
    import torch
    from ogb.graphproppred import PygGraphPropPredDataset
    from torch_geometric.data import Batch, Data, data, storage

    with torch.serialization.safe_globals(
        [Data, data.DataEdgeAttr, data.DataTensorAttr, storage.GlobalStorage]
    ):
        dataset = PygGraphPropPredDataset("ogbg-molhiv", ROOT)
    return with_scaffolds(Batch.from_data_list(dataset[subset(dataset.y.numpy().ravel()).tolist()]))


def subset(y: np.ndarray) -> np.ndarray:
    return np.flatnonzero((y == 1) | (np.arange(len(y)) % 6 == 0))


def with_scaffolds(batch: Any) -> Any:
    arrays = batch.x[:, 0].numpy(), batch.edge_index.numpy(), batch.batch.numpy()
    batch.scaffold = batch.batch.new_tensor(scaffolds(*arrays))
    return batch


def scaffolds(elements: np.ndarray, edge_index: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """A number for each molecule's rings and the links between them: nearly its Murcko scaffold."""
    while not (kept := (np.bincount(edge_index[0])[edge_index] > 1).all(0)).all():
        edge_index = edge_index[:, kept]  # the side chains go, one atom at a time
    core, totals = np.unique(edge_index), np.zeros(batch.max() + 1, np.uint64)
    np.add.at(totals, batch[core], neighbourhoods(elements, edge_index, 4)[-1][core])
    return np.unique(totals, return_inverse=True)[1]


def neighbourhoods(elements: np.ndarray, edge_index: np.ndarray, hops: int) -> list[np.ndarray]:
    """For each distance from 0 on, a hash of what lies that near to each atom."""

    def mixed(values: np.ndarray) -> np.ndarray:
        for _ in range(2):
            values = (values ^ values >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
        return values

    hashes = [mixed(elements.astype(np.uint64) + np.uint64(1))]
    for _ in range(hops):
        total = mixed(hashes[-1])
        np.add.at(total, edge_index[1], hashes[-1][edge_index[0]])
        hashes.append(mixed(total))
    return hashes
