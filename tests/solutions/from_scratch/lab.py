# Made-up solution. Style: does it by hand, with bare parameters, a dropout mask, a closure and a matrix-free solver.
import math
from functools import partial, reduce
from types import SimpleNamespace

import numpy as np
import torch
from ogb.graphproppred.mol_encoder import AtomEncoder
from scipy.sparse import csr_matrix
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import nn
from torch_geometric.nn import GCNConv


def widths(first, inner, last, depth):
    for level in range(depth):
        yield (inner if level else first), (inner if level + 1 < depth else last)


def between_layers(h, rate, training):
    """ReLU, then inverted dropout."""
    h = h.clamp_min(0.0)
    if training and rate > 0:
        keep = torch.rand_like(h) >= rate
        h = h * keep / (1.0 - rate) if rate < 1 else h * keep
    return h


class Affine(nn.Module):
    def __init__(self, fan_in, fan_out):
        super().__init__()
        bound = 1 / math.sqrt(fan_in)
        self.w = nn.Parameter(torch.empty(fan_in, fan_out).uniform_(-bound, bound))
        self.b = nn.Parameter(torch.zeros(fan_out))

    def forward(self, h):
        return h @ self.w + self.b


class MLP(nn.Module):
    def __init__(self, first, inner, last, depth=2, rate=0.5):
        super().__init__()
        self.rate = rate
        for level, shape in enumerate(widths(first, inner, last, depth)):
            self.add_module(f"affine{level}", Affine(*shape))

    def forward(self, x, edge_index=None):
        head, *rest = self.children()
        return reduce(lambda h, f: f(between_layers(h, self.rate, self.training)), rest, head(x))


class GCN(nn.Module):
    def __init__(self, first, inner, last, depth=2, rate=0.5):
        super().__init__()
        self.rate = rate
        for level, shape in enumerate(widths(first, inner, last, depth)):
            self.add_module(f"conv{level}", GCNConv(*shape))

    def forward(self, x, edge_index):
        head, *rest = (partial(conv, edge_index=edge_index) for conv in self.children())
        return reduce(lambda h, f: f(between_layers(h, self.rate, self.training)), rest, head(x))


def cross_entropy(model, data, idx):
    scores = model(data.x, data.edge_index)[idx]
    return (scores.logsumexp(1) - scores.gather(1, data.y[idx, None]).squeeze(1)).mean()


def train_node(model, data, split, config):
    hp = SimpleNamespace(**config)
    optimiser = torch.optim.Adam(model.parameters(), lr=hp.lr, weight_decay=hp.weight_decay, amsgrad=True)

    def closure():
        optimiser.zero_grad()
        loss = cross_entropy(model, data, split["train"])
        loss.backward()
        return loss

    def epochs():
        for _ in range(hp.epochs):
            model.train()
            optimiser.step(closure)
            yield eval_node(model, data, split["val"]), [p.detach().clone() for p in model.parameters()]

    _, best = max(epochs(), key=lambda result: result[0])
    with torch.no_grad():
        for parameter, value in zip(model.parameters(), best, strict=True):
            parameter.copy_(value)
    return model


def eval_node(model, data, idx):
    model.eval()
    with torch.no_grad():
        guesses = model(data.x, data.edge_index).topk(1).indices.flatten()
    pairs = zip(guesses[idx].tolist(), data.y[idx].tolist(), strict=True)
    return sum(guess == truth for guess, truth in pairs) / len(idx)


def add_laplacian_eigenvector_pe(data, k):
    n = data.x.size(0)
    source, target = data.edge_index.cpu().numpy()
    adjacency = csr_matrix((np.ones(source.size), (source, target)), shape=(n, n))
    scale = 1 / np.sqrt(np.maximum(adjacency @ np.ones(n), 1))

    # L + I has the eigenvectors of L, and no zero eigenvalue for ARPACK to overlook.
    def apply(v):
        v = v.ravel()
        return 2 * v - scale * (adjacency @ (scale * v))

    operator = LinearOperator((n, n), matvec=apply, dtype=np.float64)
    start = np.random.default_rng(1).normal(size=n)
    values, vectors = eigsh(operator, k + 1, which="SA", v0=start, ncv=min(n, 2 * k + 40), tol=1e-10)
    vectors = np.delete(vectors[:, values.argsort()], 0, axis=1)
    vectors *= np.sign(vectors[np.abs(vectors).argmax(0), np.arange(k)])  # the largest entry is positive

    joined = data.x.new_empty(n, data.x.size(1) + k)
    joined[:, :-k], joined[:, -k:] = data.x, torch.from_numpy(vectors)
    data.x = joined
    return data


class GCN_Graph(nn.Module):
    def __init__(self, node_model, inner, last, depth, rate, pool):
        super().__init__()
        self.stages = nn.ModuleList(
            [AtomEncoder(inner), node_model(inner, inner, inner, depth, rate), nn.Linear(inner, last)]
        )
        self.pool = pool

    def forward(self, batch):
        encode, embed, classify = self.stages
        return classify(self.pool(embed(encode(batch.x), batch.edge_index), batch.batch))


node = {"hidden_dim": 64, "num_layers": 2, "dropout": 0.5, "lr": 0.01, "weight_decay": 5e-4, "epochs": 100}
mol = {"hidden_dim": 64, "num_layers": 3, "dropout": 0.2, "lr": 0.001, "epochs": 10, "batch_size": 128, "pool": "mean"}
CONFIGS = {
    "mlp": dict(node),
    "gcn": dict(node),
    "mlp_pe": dict(node, k=16),
    "gcn_pe": dict(node, k=16),
    "graph_mlp": dict(mol),
    "graph_gcn": dict(mol),
}
REPORTED = {
    "mlp": (0.574, 0.025),
    "gcn": (0.805, 0.016),
    "mlp_pe": (0.577, 0.026),
    "gcn_pe": (0.81, 0.019),
    "graph_mlp": 0.683,
    "graph_gcn": 0.698,
}
ANSWERS = {
    "gcn_vs_mlp": "Much better: two rounds of averaging bring in the words of the papers two citations away.",
    "f0": "Put v = sqrt(d) into Lv and the terms cancel, so f0 is sqrt(d) up to scale.",
    "pe_impact": "Hardly anything, as the low eigenvectors live on Cora's small components.",
    "best_graph_model": "The GCN with mean pooling, narrowly.",
}
