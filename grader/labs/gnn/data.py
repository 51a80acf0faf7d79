"""The lab's datasets. This file is provided; the grader always uses its own copy."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import to_undirected

ROOT = Path("datasets")


class MolHIV(NamedTuple):
    train_loader: Any
    valid_loader: Any
    test_loader: Any
    evaluator: Any
    num_tasks: int


def get_cora() -> Data:
    """2,708 papers with their words (x), citations (edge_index) and topics (y)."""
    from torch_geometric.datasets import Planetoid

    cora = Planetoid(str(ROOT), "Cora")[0]
    return Data(x=cora.x, edge_index=cora.edge_index, y=cora.y)


def generate_cora_split(data: Data, seed: int = 0) -> dict[str, torch.Tensor]:
    """Disjoint node indices, drawn at random: 20 a class to train on, 500 to validate, 1,000 to test."""
    order = torch.randperm(data.num_nodes, generator=torch.Generator().manual_seed(seed))
    labels = data.y.cpu()[order]
    train = torch.cat([order[labels == label][:20] for label in labels.unique()])
    rest = order[~torch.isin(order, train)]
    val_size = min(500, len(rest) // 3)
    return {"train": train, "val": rest[:val_size], "test": rest[val_size : val_size + 1000]}


def get_toy() -> Data:
    """Three loosely joined clusters. pos places the nodes for drawing."""
    left = [(0, 1), (0, 2), (0, 5), (1, 2), (1, 3), (1, 4), (2, 3), (3, 4), (3, 5), (4, 5)]
    top = [(6, 7), (6, 8), (6, 12), (6, 13), (7, 8), (7, 10), (8, 9), (8, 11), (9, 10), (9, 13), (10, 11)]
    top += [(10, 12), (11, 12), (12, 13)]
    right = [(14, 15), (14, 17), (14, 20), (15, 16), (15, 18), (16, 17), (16, 20), (17, 18), (17, 19)]
    right += [(18, 19), (19, 20)]
    bridges = [(1, 11), (12, 16), (13, 16)]
    edge_index = to_undirected(torch.tensor(left + top + right + bridges).t())

    rings = []
    for size, centre in ((6, (-2.6, 0.0)), (8, (0.0, 2.2)), (7, (2.6, 0.0))):
        angle = 2 * torch.pi * torch.arange(size) / size
        rings.append(torch.tensor(centre) + torch.stack([angle.cos(), angle.sin()], dim=1))
    pos = torch.cat(rings)
    return Data(x=torch.ones(len(pos), 1), edge_index=edge_index, pos=pos)


def get_molhiv(batch_size: int = 128) -> MolHIV:
    """41,127 molecules in OGB's scaffold split, with OGB's ROC-AUC evaluator."""
    from ogb.graphproppred import Evaluator, PygGraphPropPredDataset
    from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
    from torch_geometric.data.storage import GlobalStorage

    with torch.serialization.safe_globals([Data, DataEdgeAttr, DataTensorAttr, GlobalStorage]):
        dataset = PygGraphPropPredDataset("ogbg-molhiv", str(ROOT))
    split = dataset.get_idx_split()
    train, valid, test = (
        DataLoader(dataset[split[part]], batch_size, shuffle=part == "train")
        for part in ("train", "valid", "test")
    )
    return MolHIV(train, valid, test, Evaluator("ogbg-molhiv"), dataset.num_tasks)
