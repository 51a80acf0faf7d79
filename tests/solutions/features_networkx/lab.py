# A made-up example solution: NetworkX graphs as containers, with its shortest paths and nothing else of it.
import itertools as it
from collections import Counter

import networkx as nx
import numpy as np
import torch
from ogb.graphproppred.mol_encoder import AtomEncoder
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import normalize
from torch import nn
from torch_geometric.nn import GraphConv, Sequential, global_mean_pool


def to_graph(A, kind=nx.Graph):
    G = kind()
    G.add_nodes_from(range(len(A)))
    G.add_weighted_edges_from((u, v, A[u][v]) for u, v in np.argwhere(A).tolist())
    return G


def to_matrix(G):
    """By hand, since nx.to_numpy_array is ruled out."""
    position = {v: i for i, v in enumerate(sorted(G))}
    M = np.zeros((len(G), len(G)))
    for u, nbrs in G.adj.items():
        for v, attributes in nbrs.items():
            M[position[u], position[v]] = attributes.get("weight", 1)
    return M


# === 1. Graphs as data ===


def adjacency(edges, num_nodes, directed, weights):
    G = nx.DiGraph() if directed else nx.Graph()
    G.add_nodes_from(range(num_nodes))
    for i, (u, v) in enumerate(edges):
        G.add_edge(int(u), int(v), weight=1 if weights is None else weights[i])
    return to_matrix(G)


def degrees(A):
    G = to_graph(A, nx.DiGraph)
    return [G.in_degree(v, weight="weight") for v in G], [G.out_degree(v, weight="weight") for v in G]


def bipartition(A):
    G = to_graph(A)
    depth = {}
    for root in G:
        if root not in depth:
            depth.update(nx.single_source_shortest_path_length(G, root))
    if any(depth[u] == depth[v] for u, v in G.edges):
        return None
    return [depth[v] % 2 for v in G]


def project(A, nodes):
    G = to_graph(A)
    place = {int(v): i for i, v in enumerate(nodes)}
    shared = np.zeros((len(place), len(place)), dtype=int)
    for middle in G:
        for u, v in it.permutations([w for w in G[middle] if w in place], 2):
            shared[place[u], place[v]] += 1
    return shared


def degree_histogram(degrees):
    tally = Counter(int(k) for k in degrees)
    return np.array([tally[k] for k in range(max(tally) + 1)]) / len(degrees)


def power_law_exponent(degrees, k_min):
    logs = [np.log(k / (k_min - 1 / 2)) for k in degrees if k >= k_min]
    return 1 + len(logs) / sum(logs)


# === 2. Node features ===


def clustering(A):
    G = to_graph(A)

    def coefficient(v):
        k = G.degree(v)
        return G.subgraph(G[v]).number_of_edges() / (k * (k - 1) / 2) if k > 1 else 0

    return [coefficient(v) for v in G]


def eigenvector_centrality(A):
    eigenvalues, eigenvectors = np.linalg.eig(A)
    leading = np.abs(eigenvectors[:, np.argmax(eigenvalues.real)])
    return leading / np.linalg.norm(leading)


def betweenness(A):
    G = to_graph(A)
    load = dict.fromkeys(G, 0.0)
    for s, t in it.combinations(G, 2):
        try:
            paths = list(nx.all_shortest_paths(G, s, t))
        except nx.NetworkXNoPath:
            continue
        for path in paths:
            for v in path[1:-1]:
                load[v] += 1 / len(paths)
    return list(load.values())


def closeness(A):
    values = []
    for v, lengths in nx.all_pairs_shortest_path_length(to_graph(A)):
        others = [d for u, d in lengths.items() if u != v]
        values.append(1 / np.mean(others) if others else 0)
    return values


NAMES = ["wedge", "triangle", "path", "star", "cycle", "paw", "diamond", "clique"]
ORBITS = {
    "wedge": {1: 1, 2: 2},
    "triangle": {2: 3},
    "path": {1: 4, 2: 5},
    "star": {1: 6, 3: 7},
    "cycle": {2: 8},
    "paw": {1: 9, 2: 10, 3: 11},
    "diamond": {2: 12, 3: 13},
    "clique": {3: 14},
}


def graphlets(G):
    """(name, degree of each member) for each connected set of three or four nodes."""
    layer = {frozenset(edge) for edge in G.edges}
    for _ in range(2):
        layer = {group | {w} for group in layer for v in group for w in G[v] if w not in group}
        for group in layer:
            degree = {v: sum(G.has_edge(v, w) for w in group) for v in group}
            size, hub = sum(degree.values()) // 2, 3 in degree.values()
            if len(group) == 3:
                name = "triangle" if size == 3 else "wedge"
            elif size == 3:
                name = "star" if hub else "path"
            elif size == 4:
                name = "paw" if hub else "cycle"
            else:
                name = "diamond" if size == 5 else "clique"
            yield name, degree


def graphlet_degrees(A):
    G = to_graph(A)
    table = np.zeros((len(G), 15), dtype=int)
    table[:, 0] = [G.degree(v) for v in G]
    for name, degree in graphlets(G):
        for v, d in degree.items():
            table[v, ORBITS[name][d]] += 1
    return table


# === 3. Graph features ===


def graphlet_counts(A):
    found = Counter(name for name, _ in graphlets(to_graph(A)))
    return [found[name] for name in NAMES]


def graphlet_kernel(A, B):
    a, b = normalize([graphlet_counts(A), graphlet_counts(B)], norm="l1")
    return float(np.dot(a, b))


def wl_colours(graphs, rounds):
    Gs = []
    for A, labels in graphs:
        G = to_graph(A)
        for v in G:
            G.nodes[v][0] = int(labels[v])
        Gs.append(G)
    for r in range(rounds):
        names = {}
        for G in Gs:
            for v in G:
                around = sorted(G.nodes[u][r] for u in G[v])
                word = str(G.nodes[v][r]) + "|" + ",".join(map(str, around))
                G.nodes[v][r + 1] = names.setdefault(word, len(names))
    return [np.array([[G.nodes[v][r] for v in G] for r in range(rounds + 1)]) for G in Gs]


def wl_features(graphs, rounds):
    bags = [
        Counter(f"{r}:{c}" for r, row in enumerate(colours.tolist()) for c in row)
        for colours in wl_colours(graphs, rounds)
    ]
    return DictVectorizer().fit_transform(bags)


def wl_kernel(graphs, rounds):
    features = wl_features(graphs, rounds)
    return (features @ features.T).toarray()


# === 4. Hand-made against learned ===


def wl_classify(train_graphs, train_labels, test_graphs):
    everything = list(it.chain(train_graphs, test_graphs))
    features = normalize(wl_features(everything, 2).sqrt())
    cut = len(train_graphs)
    ridge = RidgeClassifier(alpha=1.0, class_weight="balanced").fit(features[:cut], train_labels)
    return ridge.decision_function(features[cut:]).tolist()


class MoleculeClassifier(nn.Module):
    def __init__(self, hidden_dim):
        super().__init__()
        self.net = Sequential(
            "x, edge_index, batch",
            [
                (AtomEncoder(hidden_dim), "x -> x"),
                (GraphConv(hidden_dim, hidden_dim), "x, edge_index -> x"),
                nn.ReLU(),
                (GraphConv(hidden_dim, hidden_dim), "x, edge_index -> x"),
                (global_mean_pool, "x, batch -> x"),
                nn.Linear(hidden_dim, 1),
            ],
        )

    def forward(self, batch):
        return self.net(batch.x, batch.edge_index, batch.batch)


CONFIGS = {"classifier": {"hidden_dim": 48, "lr": 0.003, "epochs": 20, "batch_size": 96}}

# === 5. One layer, four ways ===


def layer(x, edge_index, aggregate, combine, transform, loops=False):
    G = nx.empty_graph(len(x))
    G.add_edges_from(edge_index.T.tolist())
    if loops:
        G.add_edges_from((v, v) for v in range(len(x)))
    messages = torch.stack([aggregate(G, v, list(G[v])) for v in G])
    return transform(combine(x, messages))


def gcn_layer(x, edge_index, W):
    def aggregate(G, v, us):
        # G.degree would count the loop twice
        return sum(x[u] / (len(G[u]) * len(G[v])) ** 0.5 for u in us)

    return layer(x, edge_index, aggregate, lambda own, m: m, lambda z: z @ W, loops=True)


def sage_layer(x, edge_index, W_self, W_neighbours):
    def aggregate(G, v, us):
        return x[us].mean(0) if us else torch.zeros_like(x[v])

    both = torch.cat([W_self, W_neighbours])
    return layer(x, edge_index, aggregate, lambda own, m: torch.cat([own, m], 1), lambda z: z @ both)


def gat_layer(x, edge_index, W, a_source, a_target):
    h = x @ W

    def aggregate(G, v, us):
        return nn.LeakyReLU(0.2)(h[us] @ a_source + h[v] @ a_target).softmax(0) @ h[us]

    return layer(h, edge_index, aggregate, lambda own, m: m, lambda z: z, loops=True)


def gin_layer(x, edge_index, eps, W1, W2):
    return layer(
        x,
        edge_index,
        aggregate=lambda G, v, us: x[us].sum(0),
        combine=lambda own, m: (1 + eps) * own + m,
        transform=lambda z: torch.relu(z @ W1) @ W2,
    )


def wl_twins():
    prism = nx.circular_ladder_graph(3)
    utility = nx.Graph(list(it.product([0, 1, 2], [3, 4, 5])))
    return [to_matrix(prism).astype(int), to_matrix(utility).astype(int)]


ANSWERS = {
    "degrees": """Both have the same mean degree, but Cora has hubs and a long, nearly straight tail, as one
expects when cited papers attract more citations. G(n, m) is Poisson-like and ends early. The exponent
summarises Cora's tail. For G(n, m) it is larger and means little, as the model does not fit.""",
    "pipelines": """The difference is about as large as that between two seeds of the network. Both describe
a molecule by its rooted subtrees of depth two. WL keeps a column for each, which suits a small training
set with telling fragments. The network blurs them, but can score fragments that it has never seen.""",
    "twins": """The prism has triangles and K(3,3) has none, but both are 3-regular on six nodes. With equal
inputs, every node hears three equal messages in every layer, whatever the weights or the attention. No
layer can find out whether two neighbours are joined.""",
    "tasks": """Protein folding: nodes are amino acids, edges join nearby ones, a node task.
Pins: a bipartite graph of pins and boards, an edge task (which pins belong together).
Drug pairs: nodes are drugs and proteins, edges are interactions, an edge task.
Antibiotics: nodes are atoms, edges are bonds, a graph task.""",
}
