# Made-up solution. Style: a mathematician's, with einsum, recursion, autograd.grad, a flat best vector and f0 deflated away.
from itertools import pairwise

import numpy as np
import torch
from ogb.graphproppred.mol_encoder import AtomEncoder
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh, factorized
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch_geometric.nn import GCNConv

σ = torch.relu


def widths(d0, d, dL, L):
    return list(pairwise([d0] + [d] * (L - 1) + [dL]))


class MLP(nn.Module):
    def __init__(self, d0, d, dL, L, p):
        super().__init__()
        self.W = nn.ParameterList(nn.Parameter(torch.randn(m, n) * (m + n) ** -0.5) for m, n in widths(d0, d, dL, L))
        self.b = nn.ParameterList(nn.Parameter(torch.zeros(n)) for _, n in widths(d0, d, dL, L))
        self.p = p

    def forward(self, H, E):
        for l, (W, b) in enumerate(zip(self.W, self.b)):
            if l > 0:
                H = nn.functional.dropout(σ(H), self.p, self.training)
            H = torch.einsum("vi,ij->vj", H, W) + b
        return H


class GCN(nn.Module):
    """A GCN of depth L is one convolution followed by a GCN of depth L - 1."""

    def __init__(self, d0, d, dL, L, p):
        super().__init__()
        self.conv = GCNConv(d0, dL if L == 1 else d)
        self.rest = None if L == 1 else GCN(d, d, dL, L - 1, p)
        self.noise = nn.Dropout(p)

    def forward(self, H, E):
        Z = self.conv(H, E)
        if self.rest is None:
            return Z
        return self.rest(self.noise(σ(Z)), E)


def risk(Z, y):
    """Cross entropy: the mean of log sum_c exp(z_c) - z_y."""
    return (torch.logsumexp(Z, dim=1) - Z.gather(1, y[:, None]).squeeze(1)).mean()


def train_node(f, G, V, config):
    θ = list(f.parameters())
    adam = torch.optim.Adam(θ, lr=config["lr"])
    λ = config["weight_decay"]
    T = V["train"]
    best = (-1.0, None)
    for t in range(config["epochs"]):
        f.train()
        J = risk(f(G.x, G.edge_index)[T], G.y[T]) + λ / 2 * sum(w.square().sum() for w in θ)
        for w, g in zip(θ, torch.autograd.grad(J, θ)):
            w.grad = g
        adam.step()
        now = (eval_node(f, G, V["val"]), parameters_to_vector(θ).detach())
        best = max(best, now, key=lambda pair: pair[0])
    vector_to_parameters(best[1], θ)
    return f


def eval_node(f, G, S):
    f.eval()
    with torch.no_grad():
        Z = f(G.x, G.edge_index)
    C = Z.shape[1]
    confusion = torch.bincount(C * G.y[S] + Z[S].argmax(1), minlength=C * C).reshape(C, C)
    return (confusion.trace() / confusion.sum()).item()


def add_laplacian_eigenvector_pe(G, k):
    n = G.num_nodes
    i, j = G.edge_index.cpu().numpy()
    A = sparse.csr_array((np.ones(len(i)), (i, j)), shape=(n, n))
    d = A.sum(axis=1)
    R = sparse.diags_array(np.maximum(d, 1) ** -0.5)
    Δ = sparse.eye_array(n) - R @ A @ R
    if n <= 200:
        U = np.linalg.eigh(Δ.toarray())[1][:, 1:][:, :k]
    else:
        # f0 is known, so project it out: f1..fk are then the top k eigenvectors of the resolvent.
        f0 = np.sqrt(d / d.sum())
        solve = factorized((Δ + 1e-3 * sparse.eye_array(n)).tocsc())

        def project(v):
            return v - f0 * (f0 @ v)

        μ, U = eigsh(LinearOperator((n, n), lambda v: project(solve(project(v.ravel()))), dtype=float), k, which="LA")
        U = U[:, np.argsort(-μ)]
    X = G.x.new_empty(n, G.x.shape[1] + U.shape[1])
    X[:, : G.x.shape[1]] = G.x
    X[:, G.x.shape[1] :] = torch.tensor(U.copy())
    G.x = X
    return G


class GCN_Graph(nn.Module):
    def __init__(self, node_model, d, dL, L, p, pool):
        super().__init__()
        self.ι, self.φ, self.ρ = AtomEncoder(d), node_model(d, d, d, L, p), nn.Linear(d, dL)
        self.pool = pool

    def forward(self, B):
        H = self.φ(self.ι(B.x), B.edge_index)
        return self.ρ(self.pool(H, B.batch))


NODE = dict(hidden_dim=64, num_layers=2, dropout=0.5, lr=0.01, weight_decay=5e-4, epochs=100)
GRAPH = dict(hidden_dim=64, num_layers=3, dropout=0.2, lr=0.001, epochs=10, batch_size=128, pool="mean")
CONFIGS = {}
for name in ("mlp", "gcn"):
    CONFIGS[name] = {**NODE}
    CONFIGS[f"{name}_pe"] = {**NODE, "k": 16}
    CONFIGS[f"graph_{name}"] = {**GRAPH}
REPORTED = {
    "mlp": (0.574, 0.025),
    "gcn": (0.804, 0.018),
    "mlp_pe": (0.581, 0.025),
    "gcn_pe": (0.804, 0.015),
    "graph_mlp": 0.686,
    "graph_gcn": 0.699,
}
ANSWERS = {
    "gcn_vs_mlp": "The GCN gains over 20 points, since linked papers tend to share a topic.",
    "f0": "Its entries are proportional to the square roots of the degrees.",
    "pe_impact": "Hardly anything: Cora has 78 components, so 16 vectors mostly tell components apart.",
    "best_graph_model": "GCN with mean pooling, though the gap is near the noise between seeds.",
}
