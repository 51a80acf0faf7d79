"""The lab's datasets. This file is provided; the grader always uses its own copy."""

import numpy as np
import torch
from torch_geometric.data import Data

ROOT = "datasets"


def get_cora() -> Data:
    """2,708 papers with their words (x), citations in both directions (edge_index) and topics (y)."""
    from torch_geometric.datasets import Planetoid

    return Planetoid(ROOT, "Cora")[0]


def get_molecules(seed: int = 0) -> dict[str, list[Data]]:
    """MolHIV's scaffold split. "train" has its 1,232 active molecules, and twice as many drawn others."""
    from ogb.graphproppred import PygGraphPropPredDataset
    from torch_geometric.data import data, storage

    with torch.serialization.safe_globals(
        [Data, data.DataEdgeAttr, data.DataTensorAttr, storage.GlobalStorage]
    ):
        dataset = PygGraphPropPredDataset("ogbg-molhiv", ROOT)
    split, active = dataset.get_idx_split(), dataset.y.ravel() == 1
    train = split["train"][np.random.default_rng(seed).permutation(len(split["train"]))]
    kept = active[train] | ((~active[train]).cumsum(0) <= 2 * active[train].sum())
    return {part: list(dataset[chosen]) for part, chosen in (split | {"train": train[kept]}).items()}


def as_graph(molecule: Data) -> tuple[np.ndarray, np.ndarray]:
    """Its adjacency matrix, and each atom's element as its label."""
    A = np.zeros((len(molecule.x), len(molecule.x)), np.int64)
    A[tuple(molecule.edge_index.numpy())] = 1
    return A, molecule.x[:, 0].numpy().copy()
