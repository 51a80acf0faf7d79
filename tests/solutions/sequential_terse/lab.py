# Made-up solution. Style: terse, with torch and PyG Sequential, shift-invert, and a returned copy of the best model.
from collections import OrderedDict
from copy import deepcopy
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sla
import torch as th
import torch_geometric.nn as gnn
from ogb.graphproppred import mol_encoder
from torch import nn


def shapes(i, h, o, n):
    return list(pairwise([i, *[h] * (n - 1), o]))


class MLP(nn.Sequential):
    def __init__(self, i, h, o, n, p):
        mods = []
        for a, b in shapes(i, h, o, n):
            mods += [nn.Linear(a, b), nn.ReLU(inplace=True), nn.Dropout(p)]
        super().__init__(*mods[:-2])

    def forward(self, x, _=None):
        return super().forward(x)


class GCN(nn.Module):
    def __init__(self, i, h, o, n, p):
        super().__init__()
        mods = []
        for a, b in shapes(i, h, o, n):
            mods += [(gnn.GCNConv(a, b), "x, e -> x"), nn.ReLU(inplace=True), nn.Dropout(p)]
        self.f = gnn.Sequential("x, e", mods[:-2])

    def forward(self, x, e):
        return self.f(x, e)


def xent(m, d, i):
    return nn.functional.cross_entropy(m(d.x, d.edge_index)[i], d.y[i])


def train_node(m, d, s, c):
    """The model at the lowest validation loss. Use the result: m itself goes on training."""
    opt = th.optim.Adam(m.parameters(), c["lr"], weight_decay=c["weight_decay"])
    lo, best = th.inf, m
    for _ in range(c["epochs"]):
        xent(m.train(), d, s["train"]).backward()
        opt.step()
        opt.zero_grad()
        with th.no_grad():
            if (v := xent(m.eval(), d, s["val"])) < lo:
                lo, best = v, deepcopy(m)
    return best


@th.no_grad()
def eval_node(m, d, i):
    return m.eval()(d.x, d.edge_index).argmax(-1).eq(d.y)[i].float().mean()


def lap(d):
    n, (r, c) = d.num_nodes, d.edge_index.cpu().numpy()
    w = np.bincount(r, minlength=n).clip(1) ** -0.5
    return (sp.eye(n) - sp.coo_matrix((w[r] * w[c], (r, c)), (n, n))).tocsc()


def add_laplacian_eigenvector_pe(d, k):
    # L is singular, so shift just below zero.
    w, v = sla.eigsh(lap(d), k + 1, sigma=-1e-3)
    d = d.clone()
    d.x = th.hstack([d.x, d.x.new_tensor(v[:, w.argsort()[1:]])])
    return d


class GCN_Graph(nn.Module):
    def __init__(self, net, h, o, n, p, pool):
        super().__init__()
        parts = OrderedDict(enc=mol_encoder.AtomEncoder(h), net=net(h, h, h, n, p), out=nn.Linear(h, o))
        self.m, self.agg = nn.ModuleDict(parts), pool

    def forward(self, b):
        return self.m.out(self.agg(self.m.net(self.m.enc(b.x), b.edge_index), b.batch))


NODE = {"hidden_dim": 64, "num_layers": 2, "dropout": 0.5, "lr": 1e-2, "weight_decay": 5e-4, "epochs": 100}
MOL = {"hidden_dim": 64, "num_layers": 3, "dropout": 0.2, "lr": 1e-3, "epochs": 10, "batch_size": 128, "pool": "mean"}
CONFIGS = {
    key: cfg
    for m in ("mlp", "gcn")
    for key, cfg in [(m, {**NODE}), (f"{m}_pe", NODE | {"k": 16}), (f"graph_{m}", {**MOL})]
}
REPORTED = {
    "mlp": (0.575, 0.025),
    "gcn": (0.803, 0.016),
    "mlp_pe": (0.581, 0.029),
    "gcn_pe": (0.809, 0.019),
    "graph_mlp": 0.681,
    "graph_gcn": 0.703,
}
ANSWERS = {
    "gcn_vs_mlp": "GCN wins by over 20 points: homophily.",
    "f0": "sqrt(deg)",
    "pe_impact": "Nothing beyond noise.",
    "best_graph_model": "GCN + mean.",
}
