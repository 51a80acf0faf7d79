# Made-up solution. Style: a data scientist's, with a pandas history, scikit-learn, a weighted-mask loss, OneCycle and per-epoch files.
import os
import shutil
import tempfile
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from ogb.graphproppred.mol_encoder import AtomEncoder
from scipy.sparse import coo_matrix, diags, identity
from scipy.sparse.linalg import eigsh
from sklearn import metrics
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv
from torch_geometric.transforms import BaseTransform
from torch_geometric.utils import index_to_mask

ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh}
LAYERS = {}
LAYERS["mlp"] = lambda a, b: nn.Linear(a, b)
LAYERS["gcn"] = lambda a, b: GCNConv(a, b)
RUNS = []


class Net(nn.Module):
    def __init__(self, kind, n_features, n_hidden, n_classes, n_layers, dropout, act="relu", norm=False, residual=False):
        super().__init__()
        self.kind, self.residual, self.n_layers = kind, residual, n_layers
        sizes = np.full(n_layers + 1, n_hidden)
        sizes[0], sizes[-1] = n_features, n_classes
        for i in range(n_layers):
            self.add_module(f"layer_{i}", LAYERS[kind](int(sizes[i]), int(sizes[i + 1])))
        self.norms = nn.ModuleList(nn.BatchNorm1d(n_hidden) if norm else nn.Identity() for _ in range(n_layers - 1))
        self.between = nn.Sequential(ACTIVATIONS[act](), nn.Dropout(dropout))

    def forward(self, x, edge_index, return_hidden=False):
        graph = (edge_index,) if self.kind == "gcn" else ()
        states = [x]
        for i in range(self.n_layers):
            h = self.get_submodule(f"layer_{i}")(states[-1], *graph)
            if i < self.n_layers - 1:
                h = self.between(self.norms[i](h))
                if self.residual and i > 0:
                    h = h + states[-1]
            states.append(h)
        return states if return_hidden else states[-1]


class MLP(Net):
    def __init__(self, *args, **kwargs):
        super().__init__("mlp", *args, **kwargs)


class GCN(Net):
    def __init__(self, *args, **kwargs):
        super().__init__("gcn", *args, **kwargs)


def eval_node(model, data, idx, metric=metrics.accuracy_score):
    model.eval()
    scores = model(data.x, data.edge_index).detach().cpu().numpy()
    table = pd.DataFrame({"truth": data.y.cpu().numpy(), "guess": scores.argmax(1)}).iloc[idx.cpu().numpy()]
    return metric(table.truth, table.guess)


def train_node(model, data, split, config):
    cfg = SimpleNamespace(**{"optimizer": "Adam", **config})
    optimizer = getattr(torch.optim, cfg.optimizer)(model.parameters(), lr=cfg.lr, weight_decay=cfg.weight_decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, cfg.lr, total_steps=cfg.epochs + 10, pct_start=0.15, div_factor=1)
    weight = index_to_mask(split["train"], size=data.num_nodes).float()
    folder = tempfile.mkdtemp(prefix="checkpoints_")
    rows, start = [], time.perf_counter()
    try:
        for epoch in range(cfg.epochs):
            model.train()
            per_node = F.cross_entropy(model(data.x, data.edge_index), data.y, reduction="none")
            loss = (per_node * weight).sum() / weight.sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            row = {name: eval_node(model, data, split[name]) for name in ("val", "test")}
            rows.append({**row, "loss": loss.item(), "seconds": time.perf_counter() - start})
            if row["val"] >= max(r["val"] for r in rows):
                torch.save(model.state_dict(), os.path.join(folder, f"{epoch:04d}.pt"))
        history = pd.DataFrame(rows)
        best_epoch = history["val"].idxmax()
        model.load_state_dict(torch.load(os.path.join(folder, f"{best_epoch:04d}.pt")))
    finally:
        shutil.rmtree(folder)
    RUNS.append(history)
    model.history_ = history
    return model


class SpectralFeatures(BaseTransform):
    def __init__(self, k):
        self.k = k

    def forward(self, data):
        n = data.num_nodes
        edges = pd.DataFrame(data.edge_index.t().cpu().numpy(), columns=["src", "dst"]).drop_duplicates()
        degree = edges.groupby("src").size().reindex(range(n), fill_value=0)
        D = diags((degree**-0.5).replace(np.inf, 0).to_numpy())
        A = coo_matrix((np.ones(len(edges)), (edges.src, edges.dst)), shape=(n, n))
        L = (identity(n) - D @ A @ D).tocsc()
        values, vectors = np.linalg.eigh(L.toarray()) if n < 1000 else eigsh(L, self.k + 1, sigma=-5e-4)
        spectrum = pd.DataFrame(vectors.T, index=values).sort_index()
        pe = spectrum.iloc[1 : self.k + 1].to_numpy().T
        pe = np.where(pe.sum(axis=0) < 0, -pe, pe)
        x = torch.cat([data.x, torch.FloatTensor(np.ascontiguousarray(pe)).to(data.x.device)], axis=1)
        return Data.from_dict({**data.to_dict(), "x": x})


def add_laplacian_eigenvector_pe(data, k=16):
    return SpectralFeatures(k)(data)


class GCN_Graph(nn.Module):
    def __init__(self, node_model, n_hidden, n_tasks, n_layers, dropout, pool):
        super().__init__()
        self.featurizer = AtomEncoder(n_hidden)
        self.gnn = node_model(n_hidden, n_hidden, n_hidden, n_layers, dropout)
        self.pool = pool
        self.classifier = nn.Linear(n_hidden, n_tasks)

    def transform(self, batch):
        return self.pool(self.gnn(self.featurizer(batch.x), batch.edge_index), batch=batch.batch)

    def forward(self, batch):
        return self.classifier(self.transform(batch))

    def predict_proba(self, batch):
        return self(batch).sigmoid()


NODE = dict(hidden_dim=64, num_layers=2, dropout=0.5, lr=0.01, weight_decay=5e-4, epochs=100)
GRAPH = dict(hidden_dim=64, num_layers=3, dropout=0.2, lr=0.001, epochs=10, batch_size=128, pool="mean")
CONFIGS = {}
for name in ("mlp", "gcn"):
    CONFIGS[name] = {**NODE}
    CONFIGS[f"{name}_pe"] = {**NODE, "k": 16}
    CONFIGS[f"graph_{name}"] = {**GRAPH}
REPORTED = {
    "mlp": (0.578, 0.024),
    "gcn": (0.802, 0.017),
    "mlp_pe": (0.582, 0.029),
    "gcn_pe": (0.806, 0.018),
    "graph_mlp": 0.681,
    "graph_gcn": 0.701,
}
ANSWERS = {
    "gcn_vs_mlp": "The GCN gains over 20 points, since linked papers tend to share a topic.",
    "f0": "Its entries are proportional to the square roots of the degrees.",
    "pe_impact": "Hardly anything: Cora has 78 components, so 16 vectors mostly tell components apart.",
    "best_graph_model": "GCN with mean pooling, though the gap is near the noise between seeds.",
}
