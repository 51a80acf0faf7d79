# A made-up example solution: vectorised NumPy and SciPy, with matrix formulas wherever there is one.
import numpy as np
import scipy.sparse as sp
import torch
from ogb.graphproppred.mol_encoder import AtomEncoder
from scipy.linalg import block_diag, circulant, eigh
from scipy.sparse.csgraph import connected_components, shortest_path
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from torch import nn
from torch_geometric.nn import SAGEConv, global_mean_pool


def _divide(a, b):
    """a / b, and 0 where b is 0."""
    return np.divide(a, b, out=np.zeros(np.broadcast(a, b).shape), where=b != 0)


def _distances(A):
    return shortest_path(sp.csr_array(A), unweighted=True)


# ---------------------------------------------------------------- 1


def adjacency(edges, num_nodes, directed, weights):
    src, dst = np.asarray(edges, dtype=int).reshape(-1, 2).T
    w = 1.0 if weights is None else np.asarray(weights)
    M = np.zeros((num_nodes, num_nodes))
    M[src, dst] = w
    if not directed:
        M[dst, src] = w
    return M


def degrees(A):
    return np.sum(A, axis=0), np.sum(A, axis=1)


def bipartition(A):
    _, component = connected_components(sp.csr_array(A), directed=False)
    roots = np.unique(component, return_index=True)[1]
    side = _distances(A)[roots[component], np.arange(len(A))].astype(int) % 2
    u, v = np.nonzero(A)
    return None if np.any(side[u] == side[v]) else side


def project(A, nodes):
    B = A[np.asarray(nodes, dtype=int)]
    P = B @ B.T
    np.fill_diagonal(P, 0)
    return P


def degree_histogram(degrees):
    k = np.asarray(degrees).astype(int)
    return np.bincount(k) / k.size


def power_law_exponent(degrees, k_min):
    k = np.asarray(degrees, dtype=float)
    tail = k[k >= k_min]
    return 1 + tail.size / np.log(tail / (k_min - 0.5)).sum()


# ---------------------------------------------------------------- 2


def clustering(A):
    A = A.astype(float)
    d = A.sum(1)
    closed_walks = (A @ A * A).sum(1)
    return _divide(closed_walks, d * (d - 1))


def eigenvector_centrality(A):
    values, vectors = eigh(A.astype(float))
    return np.abs(vectors[:, values.argmax()])


def shortest_paths(A):
    """A walk from s to t with dist(s, t) steps is a shortest path."""
    D = _distances(A)
    frontier = np.eye(len(A))
    S = frontier.copy()
    for step in range(1, int(D[np.isfinite(D)].max()) + 1):
        frontier = (frontier @ A) * (D == step)
        S += frontier
    return D, S


def betweenness(A):
    D, S = shortest_paths(A)
    out = np.zeros(len(A))
    for v in range(len(A)):
        on_path = D[:, [v]] + D[[v], :] == D
        on_path[v, :] = on_path[:, v] = False
        share = _divide(np.outer(S[v], S[v]), S)
        out[v] = np.triu(share * on_path, 1).sum()
    return out


def closeness(A):
    D = _distances(A)
    reached = np.isfinite(D)
    return _divide(reached.sum(1) - 1, np.where(reached, D, 0).sum(1))


def graphlet_degrees(A):
    """Split the others into neighbours (N) and far nodes (F). Capitals are edges, small letters non-edges."""
    A = A.astype(float)
    C = 1 - A - np.eye(len(A))
    out = np.zeros((len(A), 15))
    for v in range(len(A)):
        near, far = A[v] > 0, C[v] > 0
        NN, NF, FF = A[near][:, near], A[near][:, far], A[far][:, far]
        nn_, nf, ff = C[near][:, near], C[near][:, far], C[far][:, far]
        out[v] = [
            near.sum(),
            NF.sum(),
            nn_.sum() / 2,
            NN.sum() / 2,
            (NF @ FF * nf).sum(),
            (NF @ nf.T * nn_).sum(),
            (NF @ ff * NF).sum() / 2,
            (nn_ @ nn_ * nn_).sum() / 6,
            (NF @ NF.T * nn_).sum() / 2,
            (NF @ FF * NF).sum() / 2,
            (NF @ nf.T * NN).sum(),
            (nn_ @ nn_ * NN).sum() / 2,
            (NF @ NF.T * NN).sum() / 2,
            (NN @ NN * nn_).sum() / 2,
            (NN @ NN * NN).sum() / 6,
        ]
    return out.round().astype(np.int64)


# ---------------------------------------------------------------- 3

ONE_ORBIT = [2, 3, 5, 7, 8, 11, 13, 14]
NODES_IN_IT = [1, 3, 2, 1, 4, 1, 2, 4]


def graphlet_counts(A):
    return graphlet_degrees(A).sum(0)[ONE_ORBIT] // NODES_IN_IT


def graphlet_kernel(A, B):
    f, g = (_divide(c, c.sum()) for c in map(graphlet_counts, (A, B)))
    return f @ g


def wl_colours(graphs, rounds):
    """Refine the disjoint union. A signature is a row: own colour, then sorted neighbours, padded with -1."""
    union = sp.block_diag([sp.csr_array(A) for A, _ in graphs], format="csr")
    union.eliminate_zeros()
    deg = np.diff(union.indptr)
    row = np.repeat(np.arange(deg.size), deg)
    slot = np.arange(union.nnz) - union.indptr[row]
    colour = np.unique(np.concatenate([labels for _, labels in graphs]), return_inverse=True)[1]
    layers = [colour]
    for _ in range(rounds):
        table = np.full((deg.size, deg.max()), -1)
        table[row, slot] = colour[union.indices]
        signature = np.column_stack([colour, np.sort(table, axis=1)])
        colour = np.unique(signature, axis=0, return_inverse=True)[1].ravel()
        layers.append(colour)
    return np.split(np.stack(layers), np.cumsum([len(A) for A, _ in graphs])[:-1], axis=1)


def wl_features(graphs, rounds):
    colours = np.hstack(wl_colours(graphs, rounds))
    owner = np.repeat(np.arange(len(graphs)), [len(A) for A, _ in graphs])
    blocks = [sp.coo_array((np.ones(owner.size), (owner, c))) for c in colours]
    return sp.hstack(blocks).tocsr()


def wl_kernel(graphs, rounds):
    Phi = wl_features(graphs, rounds)
    return (Phi @ Phi.T).toarray()


# ---------------------------------------------------------------- 4


def wl_classify(train_graphs, train_labels, test_graphs):
    Phi = wl_features([*train_graphs, *test_graphs], rounds=2)
    # liblinear only takes 32-bit indices
    Phi.indices, Phi.indptr = Phi.indices.astype(np.int32), Phi.indptr.astype(np.int32)
    train, test = Phi[: len(train_graphs)], Phi[len(train_graphs) :]
    svm = make_pipeline(TfidfTransformer(sublinear_tf=True), LinearSVC(C=0.3, random_state=0))
    return svm.fit(train, train_labels).decision_function(test)


class MoleculeClassifier(nn.Module):
    def __init__(self, hidden_dim):
        super().__init__()
        self.atoms = AtomEncoder(emb_dim=hidden_dim)
        self.first = SAGEConv(hidden_dim, hidden_dim)
        self.second = SAGEConv(hidden_dim, hidden_dim)
        self.out = nn.Linear(hidden_dim, 1)

    def forward(self, batch):
        z = self.first(self.atoms(batch.x), batch.edge_index).relu()
        z = self.second(z, batch.edge_index)
        return self.out(global_mean_pool(z, batch.batch))


CONFIGS = {"classifier": {"hidden_dim": 64, "lr": 0.002, "epochs": 20, "batch_size": 64}}

# ---------------------------------------------------------------- 5
# Each layer is (some mixing matrix) @ x @ (weights). Row = receiver, column = sender.


def _dense(x, edge_index, diagonal=0.0):
    M = x.new_zeros(len(x), len(x))
    M[edge_index[1], edge_index[0]] = 1
    return M + diagonal * torch.eye(len(x), dtype=x.dtype)


def gcn_layer(x, edge_index, W):
    M = _dense(x, edge_index, 1.0)
    s = M.sum(1).rsqrt()
    return (s[:, None] * M * s[None, :]) @ x @ W


def sage_layer(x, edge_index, W_self, W_neighbours):
    M = _dense(x, edge_index)
    return x @ W_self + (M / M.sum(1, keepdim=True).clamp(min=1)) @ x @ W_neighbours


def gat_layer(x, edge_index, W, a_source, a_target):
    h = x @ W
    e = nn.functional.leaky_relu((h @ a_target)[:, None] + (h @ a_source)[None, :], 0.2)
    e = e.masked_fill(_dense(x, edge_index, 1.0) == 0, -torch.inf)
    return e.softmax(dim=1) @ h


def gin_layer(x, edge_index, eps, W1, W2):
    return (_dense(x, edge_index, 1 + eps) @ x @ W1).relu() @ W2


def wl_twins():
    square = circulant([0, 1, 0, 1])
    return circulant([0, 1, 0, 0, 0, 0, 0, 1]), block_diag(square, square)


ANSWERS = {
    "degrees": "The random graph is binomial, so on log-log axes it bends down sharply past the mean. Cora's "
    "tail is near a line and reaches hubs far above the mean. Its exponent is the slope of that line. The "
    "estimator returns a number for the random graph too, but a steep one that depends on k_min.",
    "pipelines": "Neither wins clearly, given how few actives the test set has. Two rounds and two "
    "convolutions have the same receptive field. WL is injective on it and the fit is convex, but unseen "
    "colours carry no weight. The network compresses to 64 numbers, which loses detail and generalises.",
    "twins": "C8 and 2 C4 are both 2-regular, so every mixing matrix has constant row sums and maps a constant "
    "x to the same constant in both. In general a layer is a function of a node and the multiset of its "
    "neighbours, so it is no finer than colour refinement.",
    "tasks": "AlphaFold: residues / spatial proximity / node-level (coordinates). PinSage: pins and boards / "
    "membership / edge-level. Polypharmacy: drugs and proteins / interactions typed by side effect / "
    "edge-level. Antibiotics: atoms / bonds / graph-level.",
}
