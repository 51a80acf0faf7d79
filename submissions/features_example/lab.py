"""A made-up submission with three mistakes: in betweenness, in colour refinement and in the GAT layer."""

import itertools

import numpy as np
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

# Part 1: graphs as data


def adjacency(edges, num_nodes, directed, weights):
    """Entry (u, v) is the weight of the edge from u to v."""
    A = np.zeros((num_nodes, num_nodes))
    A[edges[:, 0], edges[:, 1]] = 1 if weights is None else weights
    return A if directed else A + A.T


def degrees(A):
    """(in_degrees, out_degrees)"""
    return A.sum(axis=0), A.sum(axis=1)


def bipartition(A):
    """A side, 0 or 1, for each node, or None."""
    side = np.full(len(A), -1)
    for start in range(len(A)):
        if side[start] < 0:
            side[start], reached = 0, [start]
            for u in reached:
                for v in np.flatnonzero(A[u]):
                    if side[v] == side[u]:
                        return None
                    if side[v] < 0:
                        side[v] = 1 - side[u]
                        reached.append(v)
    return side


def project(A, nodes):
    """How many neighbours each two of the nodes share."""
    shared = A[nodes] @ A[nodes].T
    np.fill_diagonal(shared, 0)
    return shared


def degree_histogram(degrees):
    """Entry k is the share of nodes with degree k."""
    return np.bincount(degrees) / len(degrees)


def power_law_exponent(degrees, k_min):
    tail = degrees[degrees >= k_min]
    return 1 + len(tail) / np.log(tail / (k_min - 0.5)).sum()


# Part 2: node features


def clustering(A):
    k = A.sum(axis=1)
    return np.diag(A @ A @ A) / np.maximum(k * (k - 1), 1)


def eigenvector_centrality(A):
    _, vectors = np.linalg.eigh(A)
    return np.abs(vectors[:, -1])


def shortest_paths(A):
    """The distance and the number of shortest paths between each two nodes."""
    distance, count = np.where(np.eye(len(A)), 0, np.inf), np.eye(len(A))
    walks = count.copy()
    for length in range(1, len(A)):
        # The shortest walks are the shortest paths.
        walks = walks @ A * np.isinf(distance)
        distance[walks > 0] = length
        count += walks
    return distance, count


def betweenness(A):
    distance, count = shortest_paths(A)
    result = np.zeros(len(A))
    for s, t in itertools.permutations(range(len(A)), 2):
        if count[s, t]:
            between = distance[s] + distance[t] == distance[s, t]
            between[[s, t]] = False
            result += between * count[s] * count[t] / count[s, t]
    return result


def closeness(A):
    distance, _ = shortest_paths(A)
    reachable = np.isfinite(distance)
    total = np.where(reachable, distance, 0).sum(axis=1)
    return (reachable.sum(axis=1) - 1) / np.maximum(total, 1)


def graphlet_degrees(A):
    """[nodes, 15]"""
    # On up to four nodes, the sorted degrees name the graphlet, and a node's own degree its orbit.
    orbit_by_degree = {
        (1, 1): {1: 0},
        (1, 1, 2): {1: 1, 2: 2},
        (2, 2, 2): {2: 3},
        (1, 1, 2, 2): {1: 4, 2: 5},
        (1, 1, 1, 3): {1: 6, 3: 7},
        (2, 2, 2, 2): {2: 8},
        (1, 2, 2, 3): {1: 9, 2: 10, 3: 11},
        (2, 2, 3, 3): {2: 12, 3: 13},
        (3, 3, 3, 3): {3: 14},
    }
    result = np.zeros((len(A), 15), int)
    for size in (2, 3, 4):
        for nodes in itertools.combinations(range(len(A)), size):
            inside = A[np.ix_(nodes, nodes)].sum(axis=1)
            if orbit := orbit_by_degree.get(tuple(sorted(inside))):
                result[nodes, [orbit[degree] for degree in inside]] += 1
    return result


# Part 3: graph features


def graphlet_counts(A):
    """The 8 graphlets on three and four nodes."""
    # One orbit of each graphlet, and how many of its nodes lie in that orbit.
    return graphlet_degrees(A).sum(axis=0)[[2, 3, 5, 7, 8, 11, 13, 14]] // [1, 3, 2, 1, 4, 1, 2, 4]


def graphlet_kernel(A, B):
    f, g = graphlet_counts(A), graphlet_counts(B)
    return f @ g / max(f.sum() * g.sum(), 1)


def wl_colours(graphs, rounds):
    """For each (A, labels), its colours as [rounds + 1, nodes]."""
    palette, result = {}, []
    for A, labels in graphs:
        neighbours = [np.flatnonzero(row).tolist() for row in A]
        rows = [[palette.setdefault(int(label), len(palette)) for label in labels]]
        for _ in range(rounds):
            old = rows[-1]
            signatures = [(old[v], *sorted({old[u] for u in near})) for v, near in enumerate(neighbours)]
            rows.append([palette.setdefault(signature, len(palette)) for signature in signatures])
        result.append(np.array(rows))
    return result


def wl_features(graphs, rounds):
    """[graphs, colours], sparse."""
    # No two rounds share a colour, so a colour can be its own column.
    colours = [table.ravel() for table in wl_colours(graphs, rounds)]
    owners = np.repeat(np.arange(len(graphs)), [len(some) for some in colours])
    return sp.csr_matrix((np.ones(len(owners)), (owners, np.concatenate(colours))))


def wl_kernel(graphs, rounds):
    features = wl_features(graphs, rounds)
    return (features @ features.T).toarray()


# Part 4: hand-made against learned


def wl_classify(train_graphs, train_labels, test_graphs):
    """A score for each test graph."""
    features = wl_features(train_graphs + test_graphs, 2)
    model = LogisticRegression(solver="liblinear").fit(features[: len(train_graphs)], train_labels)
    return model.decision_function(features[len(train_graphs) :])


class MoleculeClassifier(nn.Module):
    def __init__(self, hidden_dim):
        super().__init__()
        self.encoder = AtomEncoder(hidden_dim)
        self.first, self.second = GCNConv(hidden_dim, hidden_dim), GCNConv(hidden_dim, hidden_dim)
        self.head = nn.Linear(hidden_dim, 1)

    def forward(self, batch):
        """Raw scores, [graphs, 1]."""
        x = F.relu(self.first(self.encoder(batch.x), batch.edge_index))
        x = self.second(x, batch.edge_index)
        return self.head(global_mean_pool(x, batch.batch))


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

# Part 5: one layer, four ways


def aggregate(messages, targets, num_nodes):
    """The sum of the messages that reach each node."""
    return messages.new_zeros(num_nodes, messages.shape[1]).index_add(0, targets, messages)


def gcn_layer(x, edge_index, W):
    source, target = torch.cat([edge_index, torch.arange(len(x)).repeat(2, 1)], dim=1)
    degree = aggregate(torch.ones(len(target), 1), target, len(x))
    return aggregate(x[source] / (degree[source] * degree[target]).sqrt(), target, len(x)) @ W


def sage_layer(x, edge_index, W_self, W_neighbours):
    source, target = edge_index
    count = aggregate(torch.ones(len(target), 1), target, len(x)).clamp(min=1)
    return x @ W_self + aggregate(x[source], target, len(x)) / count @ W_neighbours


def gat_layer(x, edge_index, W, a_source, a_target):
    source, target = edge_index
    h = x @ W
    score = F.leaky_relu(h[source] @ a_source + h[target] @ a_target, 0.2).exp()[:, None]
    attention = score / aggregate(score, target, len(x))[target]
    return aggregate(attention * h[source], target, len(x))


def gin_layer(x, edge_index, eps, W1, W2):
    combined = (1 + eps) * x + aggregate(x[edge_index[0]], edge_index[1], len(x))
    return F.relu(combined @ W1) @ W2


def wl_twins():
    """Two adjacency matrices."""
    hexagon = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (5, 0)]
    triangles = [(0, 1), (1, 2), (2, 0), (3, 4), (4, 5), (5, 3)]
    steps = [np.eye(6, dtype=int)[[v for _, v in edges]] for edges in (hexagon, triangles)]
    return [step + step.T for step in steps]


ANSWERS = {
    "degrees": "The random graph's degrees stay near the mean and fall off faster than any line on log-log "
    "axes. Cora's tail is nearly straight, with hubs of over 100. "
    "The formula gives both an exponent, but only "
    "Cora's describes its histogram.",
    "pipelines": "The WL features do at least as well. "
    "They keep every neighbourhood apart and count it, while "
    "two narrow convolutions with a mean blur them, and have few molecules to learn from.",
    "twins": "A layer sees a node's features and the multiset of its neighbours', "
    "just as a round of refinement "
    "does. Nodes of one colour therefore get one embedding, "
    "and the graphs have the same counts of each colour.",
    "tasks": "AlphaFold: amino acids, joined when near; a node task. PinSage: pins and boards; an edge task. "
    "Side effects: drugs and proteins; an edge task between two drugs. Antibiotics: "
    "atoms and bonds; a graph task.",
}


if __name__ == "__main__":
    molecules = get_molecules()
    graphs = {part: [as_graph(molecule) for molecule in some] for part, some in molecules.items()}
    labels = {part: np.array([int(molecule.y) for molecule in some]) for part, some in molecules.items()}
    for part in ("valid", "test"):
        print(
            "WL",
            part,
            roc_auc_score(labels[part], wl_classify(graphs["train"], labels["train"], graphs[part])),
        )
    print("Learned: validation and test", train_classifier(molecules, CONFIGS["classifier"]))
