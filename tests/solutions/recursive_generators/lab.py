# A made-up example of a student's solution: recursive models, and training as a generator.
"""I came from Haskell. A network is a layer followed by a shorter network."""

import heapq
from copy import deepcopy
from functools import reduce
from itertools import islice
from operator import itemgetter
from statistics import fmean, pstdev

import numpy as np
import scipy.linalg
import torch
import torch_geometric.nn as gnn
from data import generate_cora_split, get_cora, get_molhiv
from ogb.graphproppred.mol_encoder import AtomEncoder
from scipy.sparse import csgraph, csr_array
from scipy.sparse.linalg import eigsh
from torch import nn


class MLP(nn.Module):
    def __init__(self, a, h, z, n, p):
        super().__init__()
        self.first = nn.Linear(a, z if n == 1 else h)
        self.rest = None if n == 1 else MLP(h, h, z, n - 1, p)
        self.p = p

    def forward(self, xs, es):
        ys = self.first(xs)
        return ys if self.rest is None else self.rest(between(ys, self.p, self.training), es)


class GCN(nn.Module):
    def __init__(self, a, h, z, n, p):
        super().__init__()
        self.init = GCN(a, h, h, n - 1, p) if n > 1 else None
        self.last = gnn.GCNConv(h if n > 1 else a, z)
        self.p = p

    def forward(self, xs, es):
        match self.init:
            case None:
                return self.last(xs, es)
            case shorter:
                return self.last(between(shorter(xs, es), self.p, self.training), es)


def between(xs, p, training):
    """Inverted dropout, then ReLU."""
    if training:
        xs = xs * (torch.rand_like(xs) >= p) / (1 - p)
    return torch.where(xs > 0, xs, 0.0)


def descend(model, graph, nodes, lr, decay):
    """The endless stream of ever better trained models."""
    adam = torch.optim.Adam(model.parameters(), lr, weight_decay=decay)
    while True:
        scores = model.train()(graph.x, graph.edge_index)[nodes]
        surprise = scores.logsumexp(1) - scores.gather(1, graph.y[nodes, None])[:, 0]
        model.zero_grad()
        surprise.mean().backward()
        adam.step()
        yield deepcopy(model)


def train_node(model, graph, split, config):
    stream = descend(model, graph, split["train"], config["lr"], config["weight_decay"])
    return max(islice(stream, config["epochs"]), key=lambda m: eval_node(m, graph, split["val"]))


def eval_node(model, graph, nodes):
    with torch.inference_mode():
        guesses = model.eval()(graph.x, graph.edge_index).argmax(1).tolist()
    truth = graph.y.tolist()
    return fmean(guesses[v] == truth[v] for v in nodes.tolist())


def spectrum(adjacency, members, count):
    """The lowest (eigenvalue, members, eigenvector) of one component, ascending."""
    block = csgraph.laplacian(adjacency[members][:, members], normed=True)
    if len(members) <= max(200, count):
        values, vectors = scipy.linalg.eigh(block.toarray())
    else:
        values, vectors = eigsh(block.tocsc(), count, sigma=-1e-3)
    return [(values[i], members, vectors[:, i]) for i in values.argsort()[:count]]


def add_laplacian_eigenvector_pe(graph, k):
    """L is block diagonal, so its spectrum is the merge of the components' spectra."""
    n = graph.num_nodes
    rows, cols = graph.edge_index.numpy().astype(np.int32)
    adjacency = csr_array((np.ones(len(rows)), (rows, cols)), shape=(n, n))
    total, labels = csgraph.connected_components(adjacency, directed=False)
    spectra = [spectrum(adjacency, np.flatnonzero(labels == c), k + 1) for c in range(total)]
    merged = heapq.merge(*spectra, key=itemgetter(0))

    def column(triple):
        _, members, vector = triple
        full = np.zeros(n)
        full[members] = vector
        return torch.as_tensor(full, dtype=torch.float32)

    columns = map(column, islice(merged, 1, k + 1))
    return graph.clone().update({"x": torch.column_stack([graph.x, *columns])})


class GCN_Graph(nn.Module):
    def __init__(self, network, h, z, n, p, fold):
        super().__init__()
        self.atoms = AtomEncoder(h)
        self.network = network(h, h, h, n, p)
        self.fold = fold
        self.verdict = nn.Linear(h, z)

    def forward(self, b):
        stages = (
            self.atoms,
            lambda xs: self.network(xs, b.edge_index),
            lambda xs: self.fold(xs, b.batch),
            self.verdict,
        )
        return reduce(lambda xs, f: f(xs), stages, b.x)


CORA = dict(hidden_dim=64, num_layers=2, dropout=0.5, lr=0.01, weight_decay=5e-4, epochs=100)
DEFAULT_ARGS = dict(hidden_dim=64, num_layers=3, dropout=0.2, lr=1e-3, epochs=10, batch_size=128, pool="mean")
CONFIGS = {
    prefix + name + suffix: dict(settings)
    for prefix, suffix, settings in [("", "", CORA), ("", "_pe", CORA | {"k": 16}), ("graph_", "", DEFAULT_ARGS)]
    for name in ("mlp", "gcn")
}
REPORTED = {
    "mlp": (0.576, 0.022),
    "gcn": (0.802, 0.016),
    "mlp_pe": (0.575, 0.024),
    "gcn_pe": (0.803, 0.016),
    "graph_mlp": 0.685,
    "graph_gcn": 0.698,
}
ANSWERS = {
    "gcn_vs_mlp": "The MLP is a map over nodes, the GCN also folds over neighbours. Neighbours tend to "
    "share a topic, which is worth over twenty points.",
    "f0": "map sqrt degrees, scaled to unit length.",
    "pe_impact": "None. Cora has 78 components, so f1..f16 have eigenvalue 0 and only mark components.",
    "best_graph_model": "GCN with the mean as the fold, by a margin within the noise between seeds.",
}


def cora_runs(network, c):
    graph = add_laplacian_eigenvector_pe(get_cora(), c["k"]) if "k" in c else get_cora()
    for seed in range(10):
        torch.manual_seed(seed)
        split = generate_cora_split(graph, seed)
        model = network(graph.num_features, c["hidden_dim"], 7, c["num_layers"], c["dropout"])
        yield eval_node(train_node(model, graph, split, c), graph, split["test"])


def molhiv_epochs(network, c):
    train, valid, test, evaluator, tasks = get_molhiv(c["batch_size"])
    fold = getattr(gnn, f"global_{c['pool']}_pool")
    model = GCN_Graph(network, c["hidden_dim"], tasks, c["num_layers"], c["dropout"], fold)
    adam = torch.optim.Adam(model.parameters(), c["lr"])

    @torch.no_grad()
    def auc(loader):
        truth, scores = map(torch.cat, zip(*((b.y, model.eval()(b)) for b in loader)))
        return evaluator.eval({"y_true": truth, "y_pred": scores})["rocauc"]

    for _ in range(c["epochs"]):
        for b in train:
            adam.zero_grad()
            nn.BCEWithLogitsLoss()(model.train()(b), b.y.float()).backward()
            adam.step()
        yield auc(valid), auc(test)


if __name__ == "__main__":
    for name, c in CONFIGS.items():
        network = GCN if "gcn" in name else MLP
        if name.startswith("graph"):
            print(name, max(molhiv_epochs(network, c), key=itemgetter(0))[1])
        else:
            runs = list(cora_runs(network, c))
            print(name, fmean(runs), pstdev(runs))
