# A made-up example solution: plain Python loops, lists and dicts.
import math
from collections import deque
from itertools import combinations

import scipy.sparse as sp
import torch
import torch.nn.functional as F
from data import as_graph, get_molecules
from ogb.graphproppred.mol_encoder import AtomEncoder
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import nn
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv, global_mean_pool

# Part 1


def neighbour_lists(A):
    result = []
    for row in A:
        result.append([j for j, entry in enumerate(list(row)) if entry != 0])
    return result


def adjacency(edges, num_nodes, directed, weights):
    matrix = [[0] * num_nodes for _ in range(num_nodes)]
    for i in range(len(edges)):
        u, v = int(edges[i][0]), int(edges[i][1])
        w = 1 if weights is None else float(weights[i])
        matrix[u][v] = w
        if not directed:
            matrix[v][u] = w
    return matrix


def degrees(A):
    n = len(A)
    ins = [0] * n
    outs = [0] * n
    for u in range(n):
        for v in range(n):
            outs[u] += A[u][v]
            ins[v] += A[u][v]
    return ins, outs


def bipartition(A):
    nbrs = neighbour_lists(A)
    side = {}
    for start in range(len(A)):
        if start in side:
            continue
        side[start] = 0
        stack = [start]
        while stack:
            u = stack.pop()
            for v in nbrs[u]:
                if v not in side:
                    side[v] = 1 - side[u]
                    stack.append(v)
                elif side[v] == side[u]:
                    return None
    return [side[v] for v in range(len(A))]


def project(A, nodes):
    nbrs = [set(some) for some in neighbour_lists(A)]
    table = []
    for u in nodes:
        row = []
        for v in nodes:
            if u == v:
                row.append(0)
            else:
                row.append(len(nbrs[u] & nbrs[v]))
        table.append(row)
    return table


def degree_histogram(degrees):
    seen = {}
    for k in degrees:
        seen[int(k)] = seen.get(int(k), 0) + 1
    return [seen.get(k, 0) / len(degrees) for k in range(max(seen) + 1)]


def power_law_exponent(degrees, k_min):
    n = 0
    total = 0.0
    for k in degrees:
        if k >= k_min:
            n += 1
            total += math.log(k / (k_min - 0.5))
    return 1 + n / total


# Part 2


def clustering(A):
    result = []
    for around in neighbour_lists(A):
        k = len(around)
        if k < 2:
            result.append(0.0)
            continue
        joined = 0
        for a, b in combinations(around, 2):
            if A[a][b]:
                joined += 1
        result.append(2 * joined / (k * (k - 1)))
    return result


def eigenvector_centrality(A):
    # Power iteration on A + I. With A alone it jumped back and forth on my star graph.
    nbrs = neighbour_lists(A)
    x = [1.0] * len(A)
    for _ in range(100000):
        y = [x[v] + sum(x[u] for u in nbrs[v]) for v in range(len(A))]
        length = math.sqrt(sum(value * value for value in y))
        y = [value / length for value in y]
        change = max(abs(x[v] - y[v]) for v in range(len(A)))
        x = y
        if change < 1e-10:
            break
    return x


def bfs(nbrs, source):
    """Distance and number of shortest paths, for the nodes that source reaches."""
    dist = {source: 0}
    ways = {source: 1}
    queue = deque([source])
    while queue:
        u = queue.popleft()
        for v in nbrs[u]:
            if v not in dist:
                dist[v] = dist[u] + 1
                ways[v] = 0
                queue.append(v)
            if dist[v] == dist[u] + 1:
                ways[v] += ways[u]
    return dist, ways


def betweenness(A):
    n = len(A)
    nbrs = neighbour_lists(A)
    dist, ways = {}, {}
    for s in range(n):
        dist[s], ways[s] = bfs(nbrs, s)
    score = [0.0] * n
    for s in range(n):
        for t in range(s + 1, n):
            if t not in dist[s]:
                continue
            for v in dist[s]:
                if v != s and v != t and dist[s][v] + dist[v][t] == dist[s][t]:
                    score[v] += ways[s][v] * ways[v][t] / ways[s][t]
    return score


def closeness(A):
    nbrs = neighbour_lists(A)
    result = []
    for v in range(len(A)):
        dist, _ = bfs(nbrs, v)
        r = len(dist) - 1
        result.append(r / sum(dist.values()) if r > 0 else 0.0)
    return result


# sorted degrees inside the graphlet -> (its column, {degree: orbit})
SHAPES = {
    (1, 1, 2): (0, {1: 1, 2: 2}),
    (2, 2, 2): (1, {2: 3}),
    (1, 1, 2, 2): (2, {1: 4, 2: 5}),
    (1, 1, 1, 3): (3, {1: 6, 3: 7}),
    (2, 2, 2, 2): (4, {2: 8}),
    (1, 2, 2, 3): (5, {1: 9, 2: 10, 3: 11}),
    (2, 2, 3, 3): (6, {2: 12, 3: 13}),
    (3, 3, 3, 3): (7, {3: 14}),
}


def find_graphlets(A):
    nbrs = [set(some) for some in neighbour_lists(A)]
    for size in (3, 4):
        for group in combinations(range(len(A)), size):
            inside = [len(nbrs[v].intersection(group)) for v in group]
            shape = tuple(sorted(inside))
            if shape in SHAPES:
                yield group, inside, shape


def graphlet_degrees(A):
    gdv = [[0] * 15 for _ in range(len(A))]
    for v, around in enumerate(neighbour_lists(A)):
        gdv[v][0] = len(around)
    for group, inside, shape in find_graphlets(A):
        for i, v in enumerate(group):
            gdv[v][SHAPES[shape][1][inside[i]]] += 1
    return gdv


# Part 3


def graphlet_counts(A):
    counts = [0] * 8
    for _, _, shape in find_graphlets(A):
        counts[SHAPES[shape][0]] += 1
    return counts


def graphlet_kernel(A, B):
    f, g = graphlet_counts(A), graphlet_counts(B)
    if sum(f) == 0 or sum(g) == 0:
        return 0.0
    dot = 0
    for i in range(8):
        dot += f[i] * g[i]
    return dot / (sum(f) * sum(g))


def wl_colours(graphs, rounds):
    palette = {}

    def colour_of(key):
        if key not in palette:
            palette[key] = len(palette)
        return palette[key]

    result = []
    for A, labels in graphs:
        nbrs = neighbour_lists(A)
        history = [[colour_of(int(label)) for label in labels]]
        for _ in range(rounds):
            old = history[-1]
            new = []
            for v in range(len(A)):
                around = sorted(old[u] for u in nbrs[v])
                new.append(colour_of((old[v], tuple(around))))
            history.append(new)
        result.append(history)
    return result


def wl_features(graphs, rounds):
    # One palette serves all rounds, so a colour is its own column.
    rows, cols, values = [], [], []
    for i, history in enumerate(wl_colours(graphs, rounds)):
        bag = {}
        for colours in history:
            for c in colours:
                bag[c] = bag.get(c, 0) + 1
        for c, count in bag.items():
            rows.append(i)
            cols.append(c)
            values.append(count)
    return sp.csr_matrix((values, (rows, cols)), shape=(len(graphs), max(cols) + 1))


def wl_kernel(graphs, rounds):
    X = wl_features(graphs, rounds)
    return (X @ X.T).toarray().tolist()


# Part 4


def wl_classify(train_graphs, train_labels, test_graphs):
    X = wl_features(list(train_graphs) + list(test_graphs), 2)
    n = len(train_graphs)
    model = LogisticRegression(C=0.1, max_iter=2000)
    model.fit(X[:n], train_labels)
    return [p[1] for p in model.predict_proba(X[n:])]


class MoleculeClassifier(nn.Module):
    def __init__(self, hidden_dim):
        super().__init__()
        self.encoder = AtomEncoder(hidden_dim)
        self.conv1 = GCNConv(hidden_dim, hidden_dim)
        self.conv2 = GCNConv(hidden_dim, hidden_dim)
        self.head = nn.Linear(hidden_dim, 1)

    def forward(self, batch):
        h = self.encoder(batch.x)
        h = self.conv1(h, batch.edge_index)
        h = F.relu(h)
        h = self.conv2(h, batch.edge_index)
        h = global_mean_pool(h, batch.batch)
        return self.head(h)


def train_classifier(molecules, config):
    """The validation and test ROC-AUC of the best validation epoch."""
    model = MoleculeClassifier(config["hidden_dim"])
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])

    @torch.no_grad()
    def area(part):
        scores = torch.cat([model(batch) for batch in DataLoader(molecules[part], 1024)])
        return roc_auc_score([int(molecule.y) for molecule in molecules[part]], scores)

    history = []
    for _ in range(config["epochs"]):
        model.train()
        for batch in DataLoader(molecules["train"], config["batch_size"], shuffle=True):
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(model(batch), batch.y.float()).backward()
            optimizer.step()
        model.eval()
        history.append((area("valid"), area("test")))
    return max(history)


CONFIGS = {"classifier": {"hidden_dim": 64, "lr": 0.003, "epochs": 20, "batch_size": 128}}

# Part 5


def run_layer(x, edge_index, update):
    """Calls update(v, senders, incoming) for each node and stacks the rows."""
    incoming = {v: [] for v in range(len(x))}
    for u, v in edge_index.t().tolist():
        incoming[v].append(u)
    return torch.stack([update(v, incoming[v], incoming) for v in range(len(x))])


def gcn_layer(x, edge_index, W):
    def update(v, senders, incoming):
        total = torch.zeros_like(x[v])
        for u in [*senders, v]:
            d_u, d_v = len(incoming[u]) + 1, len(incoming[v]) + 1
            total = total + x[u] / math.sqrt(d_u * d_v)
        return total @ W

    return run_layer(x, edge_index, update)


def sage_layer(x, edge_index, W_self, W_neighbours):
    def update(v, senders, incoming):
        mean = torch.zeros_like(x[v])
        for u in senders:
            mean = mean + x[u] / len(senders)
        return x[v] @ W_self + mean @ W_neighbours

    return run_layer(x, edge_index, update)


def gat_layer(x, edge_index, W, a_source, a_target):
    h = x @ W

    def update(v, senders, incoming):
        heard = [*senders, v]
        scores = []
        for u in heard:
            scores.append(F.leaky_relu(h[u] @ a_source + h[v] @ a_target, 0.2))
        alpha = torch.softmax(torch.stack(scores), dim=0)
        return sum(alpha[i] * h[u] for i, u in enumerate(heard))

    return run_layer(x, edge_index, update)


def gin_layer(x, edge_index, eps, W1, W2):
    def update(v, senders, incoming):
        total = (1 + eps) * x[v]
        for u in senders:
            total = total + x[u]
        return F.relu(total @ W1) @ W2

    return run_layer(x, edge_index, update)


def wl_twins():
    hexagon = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (5, 0)]
    two_triangles = [(0, 1), (1, 2), (2, 0), (3, 4), (4, 5), (5, 3)]
    return adjacency(hexagon, 6, False, None), adjacency(two_triangles, 6, False, None)


ANSWERS = {
    "degrees": "Cora goes down roughly in a straight line and has a few papers with very many citations. The "
    "random graph has a bump at the mean degree and then stops. So Cora's exponent describes a heavy tail, "
    "while the random graph's is large and keeps growing with k_min, because it is no power law.",
    "pipelines": "They are close. Both look two bonds away from each atom. WL counts the exact surroundings "
    "and knows the size of the molecule. The GCN averages that away, but it has more atom features and can "
    "treat similar surroundings alike.",
    "twins": "Every node in the hexagon and in the two triangles has two neighbours. If all nodes start with "
    "the same features they all get the same messages, so they are still equal after any layer. A layer only "
    "sees what a round of WL sees.",
    "tasks": "AlphaFold: amino acids, joined when they are near each other, node task. PinSage: pins and "
    "boards, joined when the pin is saved there, edge task. Side effects: drugs and proteins with their "
    "interactions, edge task between two drugs. Antibiotics: atoms and bonds, graph task.",
}


if __name__ == "__main__":
    molecules = get_molecules()
    graphs, labels = {}, {}
    for part in molecules:
        graphs[part] = [as_graph(m) for m in molecules[part]]
        labels[part] = [int(m.y) for m in molecules[part]]
    for part in ("valid", "test"):
        print(part, roc_auc_score(labels[part], wl_classify(graphs["train"], labels["train"], graphs[part])))
    print(train_classifier(molecules, CONFIGS["classifier"]))
