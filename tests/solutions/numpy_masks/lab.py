# Made-up solution. Style: a NumPy user's, with ModuleDict, clamp, boolean masks, and the top of 2I - L.
import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import torch
import torch_geometric
from ogb.graphproppred.mol_encoder import AtomEncoder


class MLP(torch.nn.Module):
    def __init__(self, d_in, d_hid, d_out, L, p):
        super().__init__()
        self.L = L
        self.p = p
        self.W = torch.nn.ModuleDict()
        for j in range(1, L + 1):
            self.W[f"W{j}"] = torch.nn.Linear(d_in if j == 1 else d_hid, d_out if j == L else d_hid)

    def forward(self, X, E):
        H = X
        for j in range(1, self.L + 1):
            H = self.W[f"W{j}"](H)
            if j == self.L:
                break
            H = H.clamp(min=0)
            if self.training:
                H = torch.nn.functional.dropout(H, self.p)
        return H


class GCN(torch.nn.Module):
    def __init__(self, d_in, d_hid, d_out, L, p):
        super().__init__()
        self.L = L
        self.p = p
        self.W = torch.nn.ModuleDict()
        for j in range(1, L + 1):
            self.W[f"W{j}"] = torch_geometric.nn.GCNConv(d_in if j == 1 else d_hid, d_out if j == L else d_hid)

    def forward(self, X, E):
        H = X
        for j in range(1, self.L + 1):
            H = self.W[f"W{j}"](x=H, edge_index=E)
            if j == self.L:
                break
            H = torch.clamp(H, min=0)
            if self.training:
                H = torch.nn.functional.dropout(H, self.p)
        return H


def indicator(idx, N):
    mask = torch.zeros(N, dtype=torch.bool, device=idx.device)
    mask[idx] = True
    return mask


def train_node(model, G, split, config):
    masks = {part: indicator(split[part], G.num_nodes) for part in ("train", "val")}
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"], weight_decay=config["weight_decay"])

    T = config["epochs"]
    curve = np.zeros(T)
    for t in range(T):
        model.train(True)
        model.zero_grad()
        Z = model(G.x, G.edge_index)
        # cross entropy = negative log likelihood of the softmax
        log_P = torch.log_softmax(Z[masks["train"]], dim=1)
        torch.nn.functional.nll_loss(log_P, G.y[masks["train"]]).backward()
        optimizer.step()

        curve[t] = eval_node(model, G, masks["val"])
        if curve[t] >= curve.max():  # on a tie, the later epoch
            theta = torch.nn.utils.parameters_to_vector(model.parameters()).detach().clone()

    torch.nn.utils.vector_to_parameters(theta, model.parameters())
    return model


def eval_node(model, G, idx):
    # idx may hold indices or be a mask
    model.train(False)
    Z = model(G.x, G.edge_index).detach().cpu().numpy()
    mask = indicator(idx, G.num_nodes).cpu().numpy()
    return np.mean(np.argmax(Z, axis=1)[mask] == G.y.cpu().numpy()[mask])


def add_laplacian_eigenvector_pe(G, k):
    N = G.num_nodes
    i, j = G.edge_index.cpu().numpy()
    A = scipy.sparse.csr_array((np.ones(len(i)), (i, j)), shape=(N, N))
    d = A.sum(axis=1)
    s = np.divide(1.0, np.sqrt(d), out=np.zeros(N), where=d > 0)
    S = scipy.sparse.diags_array(s)
    Id = scipy.sparse.eye_array(N)
    L = Id - S @ A @ S

    # The spectrum of L lies in [0, 2], so the bottom of L is the top of 2I - L.
    mu, U = scipy.sparse.linalg.eigsh((2 * Id - L).tocsr(), k=k + 1, which="LA", ncv=min(N, 2 * k + 40), tol=1e-10)
    U = U[:, np.argsort(2 - mu)][:, 1:]

    # [f1 ... fk | X]
    G.x = torch.tensor(np.hstack([U, G.x.cpu().numpy()]).astype(np.float32), device=G.x.device)
    return G


class GCN_Graph(torch.nn.Module):
    def __init__(self, f, d_hid, d_out, L, p, rho):
        super().__init__()
        self.g = torch.nn.Linear(d_hid, d_out)
        self.f = f(d_hid, d_hid, d_hid, L, p)
        self.phi = AtomEncoder(d_hid)
        self.rho = rho

    def forward(self, B):
        H = self.f(self.phi(B["x"]), B["edge_index"])
        return self.g(self.rho(x=H, batch=B["batch"]))


CORA = {"hidden_dim": 64, "num_layers": 2, "dropout": 0.5, "lr": 0.01, "weight_decay": 5e-4, "epochs": 100}
HIV = {"hidden_dim": 64, "num_layers": 3, "dropout": 0.2, "lr": 0.001, "epochs": 10, "batch_size": 128, "pool": "mean"}
CONFIGS = {
    "mlp": dict(CORA),
    "gcn": dict(CORA),
    "mlp_pe": dict(CORA, k=16),
    "gcn_pe": dict(CORA, k=16),
    "graph_mlp": dict(HIV),
    "graph_gcn": dict(HIV),
}
REPORTED = {
    "mlp": (0.572, 0.024),
    "gcn": (0.808, 0.016),
    "mlp_pe": (0.578, 0.027),
    "gcn_pe": (0.803, 0.018),
    "graph_mlp": 0.684,
    "graph_gcn": 0.702,
}
ANSWERS = {
    "gcn_vs_mlp": "0.80 against 0.57. Propagation is a low-pass filter, and the labels are smooth on the graph.",
    "f0": "L D^{1/2} 1 = D^{-1/2} (D - A) 1 = 0, so f0(v) is proportional to sqrt(d(v)).",
    "pe_impact": "Very little. The columns have unit norm, so their entries are tiny beside the 0/1 features.",
    "best_graph_model": "GCN and the mean.",
}
