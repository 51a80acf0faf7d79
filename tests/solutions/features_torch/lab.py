# A made-up example solution: torch for nearly everything, with PyG's utils and MessagePassing.
from __future__ import annotations

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from ogb.graphproppred.mol_encoder import AtomEncoder
from torch import Tensor, nn
from torch_geometric import nn as gnn
from torch_geometric.utils import add_self_loops, degree, dense_to_sparse, scatter, softmax, to_dense_batch


def tensor(values, dtype: torch.dtype = torch.float64) -> Tensor:
    return torch.tensor(np.array(values), dtype=dtype)


# Part 1: graphs as data


def adjacency(edges, num_nodes: int, directed: bool, weights) -> np.ndarray:
    index = tensor(edges, torch.long).reshape(-1, 2).T
    value = torch.ones(index.size(1), dtype=torch.float64) if weights is None else tensor(weights)
    if not directed:
        index, value = torch.cat([index, index.flip(0)], dim=1), value.repeat(2)
    return value.new_zeros(num_nodes, num_nodes).index_put((index[0], index[1]), value).numpy()


def degrees(A) -> tuple[np.ndarray, np.ndarray]:
    (source, target), weight = dense_to_sparse(tensor(A))
    incoming = scatter(weight, target, dim_size=len(A))
    outgoing = scatter(weight, source, dim_size=len(A))
    return incoming.numpy(), outgoing.numpy()


def shortest_paths(A) -> tuple[Tensor, Tensor]:
    """Breadth-first search from all nodes at once. The distance is -1 where there is no path."""
    adj = tensor(A)
    wave = torch.eye(len(adj), dtype=adj.dtype)
    dist, sigma = torch.full_like(adj, -1), torch.zeros_like(adj)
    level = 0
    while wave.any():
        dist[wave > 0] = level
        sigma += wave
        wave = (wave @ adj) * (dist < 0)
        level += 1
    return dist, sigma


def bipartition(A) -> np.ndarray | None:
    dist, _ = shortest_paths(A)
    root = (dist >= 0).long().argmax(dim=1)
    side = dist[torch.arange(len(A)), root].long() % 2
    source, target = tensor(A).nonzero().T
    if (side[source] == side[target]).any():
        return None
    return side.numpy()


def project(A, nodes) -> np.ndarray:
    rows = tensor(A).index_select(0, tensor(nodes, torch.long))
    return (rows @ rows.T).fill_diagonal_(0).long().numpy()


def degree_histogram(degrees) -> np.ndarray:
    counts = torch.bincount(tensor(degrees, torch.long)).double()
    return (counts / counts.sum()).numpy()


def power_law_exponent(degrees, k_min) -> float:
    k = tensor(degrees)
    k = k[k >= k_min]
    return 1 + 1 / torch.log(k / (k_min - 0.5)).mean().item()


# Part 2: node features


def clustering(A) -> np.ndarray:
    adj = tensor(A)
    k = adj.sum(dim=1)
    closed = torch.linalg.matrix_power(adj, 3).diagonal()
    return torch.nan_to_num(closed / (k * (k - 1))).numpy()


def eigenvector_centrality(A) -> np.ndarray:
    top = torch.linalg.eigh(tensor(A)).eigenvectors[:, -1]
    return top.abs().numpy()


def betweenness(A) -> np.ndarray:
    """Brandes' accumulation, for all sources in parallel."""
    adj = tensor(A)
    dist, sigma = shortest_paths(A)
    delta = torch.zeros_like(adj)
    for level in range(int(dist.max()), 1, -1):
        flow = (dist == level) * (1 + delta) / sigma.clamp(min=1)
        delta += (flow @ adj) * (dist == level - 1) * sigma
    return (delta.sum(dim=0) / 2).numpy()


def closeness(A) -> np.ndarray:
    dist, _ = shortest_paths(A)
    reach = (dist > 0).sum(dim=1)
    total = dist.clamp(min=0).sum(dim=1)
    return (reach / total.clamp(min=1)).numpy()


# (nodes, edges, highest degree) of each graphlet, and the orbit of a node by its degree in it
GRAPHLETS = [
    ((3, 2, 2), [-1, 1, 2]),
    ((3, 3, 2), [-1, -1, 3]),
    ((4, 3, 2), [-1, 4, 5]),
    ((4, 3, 3), [-1, 6, -1, 7]),
    ((4, 4, 2), [-1, -1, 8]),
    ((4, 4, 3), [-1, 9, 10, 11]),
    ((4, 5, 3), [-1, -1, 12, 13]),
    ((4, 6, 3), [-1, -1, -1, 14]),
]


def occurrences(A):
    """For each graphlet, the node sets that induce it and the orbits of their nodes."""
    adj = tensor(A, torch.long)
    sets = adj.triu().nonzero()
    for size in (3, 4):
        # every connected set is a smaller connected set and a neighbour of it
        which, extra = adj[sets].sum(dim=1).scatter(1, sets, 0).nonzero().T
        sets = torch.cat([sets[which], extra[:, None]], dim=1).sort(dim=1).values
        if len(sets):
            sets = sets.unique(dim=0)
        inner = adj[sets[:, :, None], sets[:, None, :]].sum(dim=2)
        for (nodes, edges, highest), orbits in GRAPHLETS:
            if nodes == size:
                match = (inner.sum(dim=1) == 2 * edges) & (inner.amax(dim=1) == highest)
                yield sets[match], torch.tensor(orbits)[inner[match]]


def graphlet_degrees(A) -> np.ndarray:
    gdv = torch.zeros(len(A), 15, dtype=torch.long)
    gdv[:, 0] = tensor(A, torch.long).sum(dim=1)
    for members, orbit in occurrences(A):
        gdv.index_put_((members, orbit), torch.ones_like(members), accumulate=True)
    return gdv.numpy()


# Part 3: graph features


def graphlet_counts(A) -> np.ndarray:
    return np.array([len(members) for members, _ in occurrences(A)])


def graphlet_kernel(A, B) -> float:
    f = F.normalize(tensor([graphlet_counts(A), graphlet_counts(B)]), p=1, dim=1)
    return torch.dot(f[0], f[1]).item()


def wl_colours(graphs, rounds: int) -> list[np.ndarray]:
    sizes = [len(A) for A, _ in graphs]
    starts = np.cumsum([0, *sizes]).tolist()
    pairs = [tensor(A).nonzero() + starts[i] for i, (A, _) in enumerate(graphs)]
    node, neighbour = torch.cat(pairs).T.contiguous()
    colour = torch.cat([tensor(labels, torch.long) for _, labels in graphs]).unique(return_inverse=True)[1]
    history = [colour]
    for _ in range(rounds):
        key = colour[:, None]
        if len(node):
            heard, _ = to_dense_batch(colour[neighbour], node, fill_value=-1, batch_size=len(colour))
            key = torch.cat([key, heard.sort(dim=1).values], dim=1)
        colour = key.unique(dim=0, return_inverse=True)[1]
        history.append(colour)
    return [part.numpy() for part in torch.stack(history).split(sizes, dim=1)]


def wl_features(graphs, rounds: int) -> sp.csr_matrix:
    colours = torch.cat([torch.from_numpy(c) for c in wl_colours(graphs, rounds)], dim=1)
    widths = colours.amax(dim=1) + 1
    column = colours + (widths.cumsum(0) - widths)[:, None]
    batch = torch.repeat_interleave(torch.tensor([len(A) for A, _ in graphs])).expand_as(column)
    ones = np.ones(column.numel())
    return sp.csr_matrix((ones, (batch.flatten().numpy(), column.flatten().numpy())))


def wl_kernel(graphs, rounds: int) -> np.ndarray:
    phi = wl_features(graphs, rounds)
    return phi.dot(phi.T).toarray()


# Part 4: hand-made against learned


def wl_classify(train_graphs, train_labels, test_graphs) -> np.ndarray:
    """Logistic regression on log counts, fitted with L-BFGS."""
    phi = wl_features(list(train_graphs) + list(test_graphs), 2).tocoo()
    row, col, value = tensor(phi.row, torch.long), tensor(phi.col, torch.long), tensor(phi.data).log1p()
    y = tensor(train_labels).flatten()
    w = torch.zeros(phi.shape[1], dtype=torch.float64, requires_grad=True)
    b = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([w, b], max_iter=200, history_size=10, line_search_fn="strong_wolfe")

    def logits() -> Tensor:
        return scatter(value * w[col], row, dim_size=phi.shape[0]) + b

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = F.binary_cross_entropy_with_logits(logits()[: len(y)], y, reduction="sum")
        loss = loss + 2.0 * w.square().sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    return logits()[len(y) :].detach().numpy()


class MoleculeClassifier(nn.Module):
    def __init__(self, hidden_dim: int):
        super().__init__()
        self.embed = AtomEncoder(hidden_dim)
        self.convs = nn.ModuleList([self.block(hidden_dim) for _ in range(2)])
        self.pool = gnn.MeanAggregation()
        self.head = nn.Linear(hidden_dim, 1)

    @staticmethod
    def block(dim: int) -> nn.Module:
        return gnn.GINConv(nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim)), train_eps=True)

    def forward(self, batch) -> Tensor:
        h = self.embed(batch.x)
        for i, conv in enumerate(self.convs):
            h = conv(F.relu(h) if i else h, batch.edge_index)
        return self.head(self.pool(h, batch.batch))


CONFIGS = {"classifier": {"hidden_dim": 64, "lr": 2e-3, "epochs": 20, "batch_size": 128}}

# Part 5: one layer, four ways


class Gather(gnn.MessagePassing):
    """Aggregates the senders' rows, each times its edge's weight."""

    def forward(self, x: Tensor, edge_index: Tensor, weight: Tensor | None = None) -> Tensor:
        if weight is None:
            weight = x.new_ones(edge_index.size(1))
        return self.propagate(edge_index, x=x, weight=weight)

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return weight.unsqueeze(-1) * x_j


def gcn_layer(x: Tensor, edge_index: Tensor, W: Tensor) -> Tensor:
    looped, _ = add_self_loops(edge_index, num_nodes=x.size(0))
    d = degree(looped[1], x.size(0), dtype=x.dtype)
    return Gather("sum")(x @ W, looped, (d[looped[0]] * d[looped[1]]).rsqrt())


def sage_layer(x: Tensor, edge_index: Tensor, W_self: Tensor, W_neighbours: Tensor) -> Tensor:
    return x @ W_self + Gather("mean")(x, edge_index) @ W_neighbours


def gat_layer(x: Tensor, edge_index: Tensor, W: Tensor, a_source: Tensor, a_target: Tensor) -> Tensor:
    h = x @ W
    edge_index, _ = add_self_loops(edge_index, num_nodes=len(h))
    j, i = edge_index
    score = F.leaky_relu((h[j] * a_source).sum(-1) + (h[i] * a_target).sum(-1), negative_slope=0.2)
    return Gather("sum")(h, edge_index, softmax(score, i, num_nodes=len(h)))


def gin_layer(x: Tensor, edge_index: Tensor, eps: float, W1: Tensor, W2: Tensor) -> Tensor:
    combined = (1 + eps) * x + Gather("sum")(x, edge_index)
    return F.relu(combined @ W1) @ W2


def wl_twins() -> tuple[np.ndarray, np.ndarray]:
    """The carbon skeletons of decalin and bicyclopentyl."""
    decalin = [(i, (i + 1) % 10) for i in range(10)] + [(0, 5)]
    rings = [(start + i, start + (i + 1) % 5) for start in (0, 5) for i in range(5)]
    bicyclopentyl = [*rings, (0, 5)]
    return adjacency(decalin, 10, False, None), adjacency(bicyclopentyl, 10, False, None)


ANSWERS = {
    "degrees": (
        "Cora is heavy-tailed: mostly tiny degrees and a handful of hubs, about linear on log-log axes. The "
        "random graph concentrates at its mean and has no hubs. A low exponent means hubs are common; the "
        "random graph's higher one only says that its tail dies quickly, not that it is a power law."
    ),
    "pipelines": (
        "The linear model holds up against my GIN. A two-layer GIN is at best as expressive as two WL rounds, "
        "and it has to learn from under 4,000 molecules what WL gets for free. Its advantage is the nine atom "
        "features. The scaffold split makes both scores noisy."
    ),
    "twins": (
        "Decalin and bicyclopentyl unroll into the same computation trees. By induction over the layers, nodes "
        "with one WL colour have one embedding, as aggregation only sees a multiset. The colour histograms "
        "agree, so any pooled embeddings agree too."
    ),
    "tasks": (
        "AlphaFold regresses a position per node (residues, with edges between close ones). PinSage predicts "
        "links (pins and boards, with an edge for each save). Side effects are typed link prediction (drugs "
        "and proteins, with interactions). Antibiotic screening classifies whole graphs (atoms, with bonds)."
    ),
}
