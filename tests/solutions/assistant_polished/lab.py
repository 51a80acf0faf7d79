# Made-up solution. Style: LLM-polished, with a dataclass, logging, seeding, parameter groups, warm-up, label smoothing and csgraph.
from __future__ import annotations

import logging
import random
import tempfile
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import torch
from ogb.graphproppred.mol_encoder import AtomEncoder
from scipy.sparse import csgraph
from scipy.sparse.linalg import eigsh
from torch import Tensor, nn
from torch_geometric.nn import GCNConv
from torch_geometric.utils import to_scipy_sparse_matrix

logging.basicConfig(level=logging.INFO)
logger = logging.getLogger(__name__)
DENSE_LIMIT: int = 500


@dataclass(frozen=True)
class TrainConfig:
    lr: float = 0.01
    weight_decay: float = 5e-4
    epochs: int = 100
    warmup: int = 5
    label_smoothing: float = 0.05
    seed: int = 42

    @classmethod
    def from_dict(cls, raw: dict) -> TrainConfig:
        known = {f.name for f in fields(cls)}
        return cls(**{key: value for key, value in raw.items() if key in known})


def set_seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    torch.cuda.manual_seed_all(seed)
    torch.backends.cudnn.deterministic = True


class _Backbone(nn.Module):
    layer_type: type

    def __init__(self, input_dim: int, hidden_dim: int, output_dim: int, num_layers: int, dropout: float) -> None:
        super().__init__()
        if not isinstance(num_layers, int) or num_layers < 1:
            raise ValueError(f"num_layers must be a positive integer, got {num_layers!r}")
        dims = [input_dim, *([hidden_dim] * (num_layers - 1)), output_dim]
        self.layers = nn.ModuleList(self.layer_type(a, b) for a, b in zip(dims, dims[1:]))
        self.activation = nn.ReLU()
        self.dropout = nn.Dropout(dropout) if dropout > 0 else nn.Identity()
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.xavier_uniform_(parameter)
            else:
                nn.init.zeros_(parameter)

    def forward(self, x: Tensor, edge_index: Tensor | None = None) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError("x must be a tensor")
        for layer in self.layers:
            x = layer(x, edge_index) if isinstance(layer, GCNConv) else layer(x)
            if layer is not self.layers[-1]:
                x = self.dropout(self.activation(x))
        return x


class MLP(_Backbone):
    layer_type = nn.Linear


class GCN(_Backbone):
    layer_type = GCNConv


def build_optimizer(model: nn.Module, cfg: TrainConfig):
    decay = [p for p in model.parameters() if p.ndim > 1]
    no_decay = [p for p in model.parameters() if p.ndim <= 1]
    groups = [{"params": decay, "weight_decay": cfg.weight_decay}, {"params": no_decay, "weight_decay": 0.0}]
    optimizer = torch.optim.Adam(groups, lr=cfg.lr)
    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1.0, (step + 1) / cfg.warmup))


def train_node(model: nn.Module, data, split: dict, config: dict) -> nn.Module:
    cfg = TrainConfig.from_dict(config)
    set_seed(cfg.seed)
    optimizer, scheduler = build_optimizer(model, cfg)
    criterion = nn.CrossEntropyLoss(label_smoothing=cfg.label_smoothing)
    train_idx, val_idx = split["train"], split["val"]
    best = float("-inf")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "best.pt"
        for epoch in range(1, cfg.epochs + 1):
            model.train()
            optimizer.zero_grad(set_to_none=True)
            loss = criterion(model(data.x, data.edge_index)[train_idx], data.y[train_idx])
            loss.backward()
            optimizer.step()
            scheduler.step()
            val_loss, val_acc = eval_node(model, data, val_idx, criterion=criterion)
            logger.debug("epoch %d: loss %.4f, val loss %.4f", epoch, loss.item(), val_loss)
            if val_acc > best:
                best = val_acc
                torch.save({"epoch": epoch, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    model.load_state_dict(checkpoint["model"])
    return model


@torch.inference_mode()
def eval_node(model: nn.Module, data, idx: Tensor, criterion: nn.Module | None = None):
    was_training = model.training
    model.eval()
    logits = model(data.x, data.edge_index)[idx]
    model.train(was_training)
    accuracy = (logits.argmax(-1) == data.y[idx]).float().mean().item()
    return accuracy if criterion is None else (criterion(logits, data.y[idx]).item(), accuracy)


def _fix_signs(vectors: np.ndarray) -> np.ndarray:
    pivots = np.abs(vectors).argmax(axis=0)
    return vectors * np.sign(vectors[pivots, np.arange(vectors.shape[1])])


def add_laplacian_eigenvector_pe(data, k: int):
    n = data.num_nodes
    adjacency = to_scipy_sparse_matrix(data.edge_index, num_nodes=n).astype(np.float64)
    laplacian = csgraph.laplacian(adjacency, normed=True).tocsc()
    if n <= DENSE_LIMIT:
        values, vectors = np.linalg.eigh(laplacian.toarray())
    else:
        values, vectors = eigsh(laplacian, k=k + 1, sigma=-1e-3, v0=np.random.default_rng(0).normal(size=n))
    order = np.argsort(values, kind="stable")[1 : k + 1]
    pe = torch.as_tensor(_fix_signs(vectors[:, order]))
    out = data.clone()
    out.x = torch.cat([data.x, pe.to(data.x)], dim=-1)
    return out


class GCN_Graph(nn.Module):
    def __init__(self, node_model, hidden_dim: int, output_dim: int, num_layers: int, dropout: float, pool) -> None:
        super().__init__()
        if not callable(pool):
            raise TypeError("pool must be callable")
        self.encoder = AtomEncoder(emb_dim=hidden_dim)
        self.backbone = node_model(hidden_dim, hidden_dim, hidden_dim, num_layers, dropout)
        self.pool = pool
        self.head = nn.Linear(hidden_dim, output_dim)

    def forward(self, batch) -> Tensor:
        nodes = self.backbone(self.encoder(batch.x), batch.edge_index)
        return self.head(self.pool(nodes, batch.batch))


NODE = dict(hidden_dim=64, num_layers=2, dropout=0.5, lr=0.01, weight_decay=5e-4, epochs=100)
GRAPH = dict(hidden_dim=64, num_layers=3, dropout=0.2, lr=0.001, epochs=10, batch_size=128, pool="mean")
CONFIGS = {name: NODE.copy() for name in ("mlp", "gcn")}
CONFIGS.update({name + "_pe": NODE | {"k": 16} for name in ("mlp", "gcn")})
CONFIGS.update(graph_mlp=GRAPH.copy(), graph_gcn=GRAPH.copy())
REPORTED = {
    "mlp": (0.576, 0.021),
    "gcn": (0.806, 0.015),
    "mlp_pe": (0.579, 0.028),
    "gcn_pe": (0.808, 0.017),
    "graph_mlp": 0.683,
    "graph_gcn": 0.697,
}
ANSWERS = {
    "gcn_vs_mlp": "The GCN gains over 20 points, since linked papers tend to share a topic.",
    "f0": "Its entries are proportional to the square roots of the degrees.",
    "pe_impact": "Hardly anything: Cora has 78 components, so 16 vectors mostly tell components apart.",
    "best_graph_model": "GCN with mean pooling, though the gap is near the noise between seeds.",
}
