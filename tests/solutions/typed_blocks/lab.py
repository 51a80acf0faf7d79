# Made-up solution. Style: a software engineer's, with types, nested LayerNorm blocks, LOBPCG and a helper module.
from __future__ import annotations

import logging
from collections.abc import Callable

import numpy as np
import torch
from ogb.graphproppred.mol_encoder import AtomEncoder
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lobpcg, splu
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCNConv
from torch_geometric.utils import get_laplacian, to_scipy_sparse_matrix
from training_tools import EarlyStopping, TrainSettings

logger = logging.getLogger(__name__)


class Dense(nn.Linear):
    """A linear layer that is called like a convolution."""

    def forward(self, features: Tensor, edges: Tensor | None = None) -> Tensor:
        return super().forward(features)


class Block(nn.Module):
    def __init__(self, layer: nn.Module, width: int, rate: float) -> None:
        super().__init__()
        self.layer = layer
        self.post = nn.Sequential(nn.LayerNorm(width), nn.ReLU(), nn.Dropout(rate))

    def forward(self, features: Tensor, edges: Tensor) -> Tensor:
        return self.post(self.layer(features, edges))


class NodeNetwork(nn.Module):
    layer_type: type[nn.Module]

    def __init__(self, in_features: int, width: int, out_features: int, depth: int, rate: float) -> None:
        super().__init__()
        if depth < 1:
            raise ValueError(f"depth must be at least 1, got {depth}")
        sizes = [in_features] + [width] * (depth - 1)
        self.readout = self.layer_type(sizes[-1], out_features)
        self.blocks = nn.ModuleList(Block(self.layer_type(size, width), width, rate) for size in sizes[:-1])

    def forward(self, features: Tensor, edges: Tensor) -> Tensor:
        for block in self.blocks:
            features = block(features, edges)
        return self.readout(features, edges)


class MLP(NodeNetwork):
    layer_type = Dense


class GCN(NodeNetwork):
    layer_type = GCNConv


def train_node(model: nn.Module, data: Data, split: dict[str, Tensor], config: dict) -> None:
    """Train in place, and leave the weights of the best validation epoch."""
    settings = TrainSettings.from_config(config)
    optimizer = torch.optim.Adam(model.parameters(), lr=settings.lr, weight_decay=settings.weight_decay)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=settings.epochs)
    stopper = EarlyStopping(settings.patience)
    criterion = nn.CrossEntropyLoss()
    for epoch in range(settings.epochs):
        model.train()
        optimizer.zero_grad(set_to_none=True)
        logits = model(data.x, data.edge_index).index_select(0, split["train"])
        criterion(logits, data.y.index_select(0, split["train"])).backward()
        optimizer.step()
        schedule.step()
        if stopper.should_stop(eval_node(model, data, split["val"]), model):
            logger.info("stopped at epoch %d with %.3f", epoch, stopper.best)
            break
    stopper.restore(model)


def eval_node(model: nn.Module, data: Data, idx: Tensor) -> float:
    """Accuracy on idx. The model is handed back in the mode that it came in."""
    was_training = model.training
    model.eval()
    try:
        with torch.inference_mode():
            hits = model(data.x, data.edge_index)[idx].argmax(dim=-1) == data.y[idx]
            return float(hits.double().mean())
    finally:
        model.train(was_training)


def lowest_eigenvectors(matrix: sparse.csc_matrix, count: int) -> np.ndarray:
    size, block = matrix.shape[0], count + 4
    if size <= max(200, 5 * block):
        return np.linalg.eigh(matrix.toarray())[1][:, :count]
    solve = splu((matrix + 1e-4 * sparse.identity(size)).tocsc()).solve
    preconditioner = LinearOperator(matrix.shape, matvec=solve, matmat=solve, dtype=np.float64)
    start = np.random.default_rng(0).standard_normal((size, block))
    values, vectors = lobpcg(matrix, start, M=preconditioner, largest=False, tol=1e-7, maxiter=300)
    return vectors[:, np.argsort(values)[:count]]


def add_laplacian_eigenvector_pe(data: Data, k: int) -> Data:
    index, weight = get_laplacian(data.edge_index, normalization="sym", dtype=torch.float64, num_nodes=data.num_nodes)
    vectors = lowest_eigenvectors(to_scipy_sparse_matrix(index, weight, data.num_nodes).tocsc(), k + 1)
    result = data.clone()
    result.x = torch.cat((data.x, torch.as_tensor(vectors[:, 1:]).to(data.x)), dim=-1)
    return result


class GCN_Graph(nn.Module):
    def __init__(self, backbone: type, width: int, tasks: int, depth: int, rate: float, pool: Callable) -> None:
        super().__init__()
        self._atoms = AtomEncoder(emb_dim=width)
        self._backbone = backbone(width, width, width, depth, rate)
        self._pool = pool
        self._head = nn.Linear(width, tasks)

    def forward(self, molecules: Batch) -> Tensor:
        nodes = self._backbone(self._atoms(molecules.x), molecules.edge_index)
        return self._head(self._pool(nodes, molecules.batch, size=molecules.num_graphs))


# LayerNorm makes the network fit 140 nodes very fast, so it gets more weight decay than the handout suggests.
_CORA = {"hidden_dim": 64, "num_layers": 2, "dropout": 0.5, "lr": 0.01, "weight_decay": 1e-2, "epochs": 100}
_HIV = {"hidden_dim": 64, "num_layers": 3, "dropout": 0.2, "lr": 0.001, "epochs": 10, "batch_size": 128}
CONFIGS: dict[str, dict] = {
    "mlp": {**_CORA, "patience": 50},
    "gcn": {**_CORA, "patience": 50},
    "mlp_pe": {**_CORA, "patience": 50, "k": 16},
    "gcn_pe": {**_CORA, "patience": 50, "k": 16},
    "graph_mlp": {**_HIV, "pool": "mean"},
    "graph_gcn": {**_HIV, "pool": "mean"},
}
REPORTED = {
    "mlp": (0.576, 0.024),
    "gcn": (0.806, 0.015),
    "mlp_pe": (0.582, 0.029),
    "gcn_pe": (0.807, 0.016),
    "graph_mlp": 0.68,
    "graph_gcn": 0.699,
}
ANSWERS: dict[str, str] = {
    "gcn_vs_mlp": "The GCN is far ahead, as it averages over neighbours. Note: both use LayerNorm between layers.",
    "f0": "D^(1/2) times the all-ones vector, that is, the square root of each degree.",
    "pe_impact": "No measurable effect. Cora has 78 components, so 16 exact encodings only tell components apart.",
    "best_graph_model": "GCN with mean pooling, though the gap is close to the noise between seeds.",
}
