"""A made-up example solution, not a real student's work.

GNN lab. Run on the workstation in our office (RTX 4090, cupy-cuda12x). Part 3 never leaves the GPU.
"""

import copy

import cupy as cp
import cupyx.scipy.sparse as cpsp
import numpy as np
import torch
import torch.nn.functional as F
from cupyx.scipy.sparse.linalg import eigsh
from data import generate_cora_split, get_cora, get_molhiv, get_toy
from ogb.graphproppred.mol_encoder import AtomEncoder
from torch import nn
from torch_geometric.nn import GCNConv, global_add_pool, global_max_pool, global_mean_pool

GPU = 0
DEVICE = torch.device("cuda", GPU)
cp.cuda.Device(GPU).use()
mempool = cp.get_default_memory_pool()


# ---------------------------------------------------------------- parts 1 and 2


def layer_sizes(d_in, d_hid, d_out, depth):
    dims = [d_in] + [d_hid] * (depth - 1) + [d_out]
    return list(zip(dims[:-1], dims[1:]))


class MLP(nn.Module):
    def __init__(self, input_dim, hidden_dim, output_dim, num_layers, dropout):
        super().__init__()
        sizes = layer_sizes(input_dim, hidden_dim, output_dim, num_layers)
        self.fcs = nn.ModuleList([nn.Linear(a, b) for a, b in sizes])
        self.p = dropout

    def forward(self, x, edge_index):
        for fc in self.fcs[:-1]:
            x = F.dropout(F.relu(fc(x)), self.p, self.training)
        return self.fcs[-1](x)


class GCN(nn.Module):
    def __init__(self, input_dim, hidden_dim, output_dim, num_layers, dropout):
        super().__init__()
        sizes = layer_sizes(input_dim, hidden_dim, output_dim, num_layers)
        self.convs = nn.ModuleList([GCNConv(a, b) for a, b in sizes])
        self.p = dropout

    def forward(self, x, edge_index):
        for conv in self.convs[:-1]:
            x = conv(x, edge_index).relu()
            x = F.dropout(x, p=self.p, training=self.training)
        return self.convs[-1](x, edge_index)


def train_node(model, data, split, config):
    model = model.to(DEVICE)
    data = data.clone().to(DEVICE)
    tr = split["train"].to(DEVICE)
    opt = torch.optim.Adam(model.parameters(), lr=config["lr"], weight_decay=config["weight_decay"])

    best_acc, best_state = -1.0, copy.deepcopy(model.state_dict())
    for epoch in range(config["epochs"]):
        model.train()
        opt.zero_grad(set_to_none=True)
        out = model(data.x, data.edge_index)
        loss = F.cross_entropy(out[tr], data.y[tr])
        loss.backward()
        opt.step()

        acc = eval_node(model, data, split["val"])
        if acc > best_acc:
            best_acc = acc
            best_state = copy.deepcopy(model.state_dict())

    model.load_state_dict(best_state)
    return model


@torch.no_grad()
def eval_node(model, data, idx):
    model.to(DEVICE)
    model.eval()
    idx = idx.to(DEVICE)
    pred = model(data.x.to(DEVICE), data.edge_index.to(DEVICE)).argmax(1)
    return (pred[idx] == data.y.to(DEVICE)[idx]).float().mean().item()


# ---------------------------------------------------------------- part 3

DENSE_BELOW = 300  # Lanczos breaks down on tiny graphs, and cuSOLVER is faster there anyway


def sym_laplacian(edge_index, n):
    """I - D^-1/2 A D^-1/2 as a float64 CSR matrix on the device."""
    ei = cp.from_dlpack(edge_index.to(DEVICE).contiguous())  # zero copy
    ei = ei[:, ei[0] != ei[1]].astype(cp.int32)  # no self-loops, as in PyG; cuSPARSE likes int32
    ones = cp.ones(ei.shape[1], dtype=cp.float64)
    A = cpsp.coo_matrix((ones, (ei[0], ei[1])), shape=(n, n)).tocsr()

    deg = A.sum(axis=1).ravel()
    dinv = cp.reciprocal(cp.sqrt(deg))
    dinv[cp.isinf(dinv)] = 0.0
    D = cpsp.diags(dinv, format="csr")
    eye = cpsp.identity(n, dtype=cp.float64, format="csr")
    return eye - D @ A @ D


def lowest_eigenpairs(L, count):
    """CuPy in, CuPy out."""
    n = L.shape[0]
    if n < max(DENSE_BELOW, 2 * count):
        w, V = cp.linalg.eigh(L.toarray())
    else:
        v0 = cp.random.RandomState(1234).standard_normal(n, dtype=cp.float64)
        w, V = eigsh(L, k=count, which="SA", v0=v0, ncv=max(4 * count, 64), tol=1e-9)
    order = cp.argsort(w)[:count]
    return w[order], V[:, order]


def fix_signs(V):
    """Make the largest entry of each column positive, so that the pictures do not flip between runs."""
    peak = cp.abs(V).argmax(axis=0)
    return V * cp.sign(V[peak, cp.arange(V.shape[1])])[cp.newaxis, :]


def add_laplacian_eigenvector_pe(data, k):
    with cp.cuda.Device(GPU):
        L = sym_laplacian(data.edge_index, data.num_nodes)
        w, V = lowest_eigenpairs(L, k + 1)
        pe = fix_signs(V[:, 1:])
        pe = cp.ascontiguousarray(pe, dtype=cp.float32)
        cp.cuda.get_current_stream().synchronize()
        pe = torch.from_dlpack(pe)

    out = data.clone()
    out.x = torch.cat([data.x, pe.to(data.x.device)], dim=1)
    del L, w, V
    mempool.free_all_blocks()  # or torch cannot have the memory
    return out


def inspect_toy():
    import matplotlib.pyplot as plt
    from cupyx.profiler import benchmark

    toy = get_toy()
    L = sym_laplacian(toy.edge_index, toy.num_nodes)
    w, V = lowest_eigenpairs(L, 3)
    root_deg = cp.sqrt(cp.bincount(cp.asarray(toy.edge_index[0].numpy())))
    cp.testing.assert_allclose(cp.abs(V[:, 0]), root_deg / cp.linalg.norm(root_deg), atol=1e-8)
    print("eigenvalues", w.get())
    print(benchmark(lowest_eigenpairs, (L, 3), n_repeat=10))

    fig, axes = plt.subplots(1, 2, figsize=(9, 4))
    for j, ax in enumerate(axes, 1):
        for u, v in toy.edge_index.t().tolist():
            ax.plot(*toy.pos[[u, v]].t().numpy(), c="0.8", zorder=0)
        ax.scatter(*toy.pos.t().numpy(), c=cp.asnumpy(V[:, j]), cmap="coolwarm")
        ax.set_title(f"f{j}")
    fig.savefig("toy.png")


# ---------------------------------------------------------------- part 4


class GCN_Graph(nn.Module):
    def __init__(self, node_model, hidden_dim, output_dim, num_layers, dropout, pool):
        super().__init__()
        self.encoder = AtomEncoder(hidden_dim)
        self.node_model = node_model(hidden_dim, hidden_dim, hidden_dim, num_layers, dropout)
        self.pool = pool
        self.head = nn.Linear(hidden_dim, output_dim)

    def forward(self, batch):
        h = self.encoder(batch.x)
        h = self.node_model(h, batch.edge_index)
        g = self.pool(h, batch.batch)
        return self.head(g)


POOLS = {"mean": global_mean_pool, "add": global_add_pool, "max": global_max_pool}
DEFAULT_ARGS = dict(hidden_dim=64, num_layers=3, dropout=0.2, lr=0.001, epochs=10, batch_size=128, pool="mean")


def train_graph(model, loader, optimizer):
    model.train()
    for batch in loader:
        batch = batch.to(DEVICE)
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(model(batch), batch.y.float()).backward()
        optimizer.step()


@torch.no_grad()
def eval_graph(model, loader, evaluator):
    model.eval()
    labels, scores = [], []
    for batch in loader:
        labels.append(batch.y)
        scores.append(model(batch.to(DEVICE)).cpu())
    return evaluator.eval({"y_true": torch.cat(labels), "y_pred": torch.cat(scores)})["rocauc"]


# ---------------------------------------------------------------- results

CORA = dict(hidden_dim=64, num_layers=2, dropout=0.5, lr=0.01, weight_decay=5e-4, epochs=100)
CONFIGS = {
    "mlp": dict(CORA),
    "gcn": dict(CORA),
    "mlp_pe": dict(CORA, k=16),
    "gcn_pe": dict(CORA, k=16),
    "graph_mlp": dict(DEFAULT_ARGS),
    "graph_gcn": dict(DEFAULT_ARGS),
}

REPORTED = {
    "mlp": (0.574, 0.022),
    "gcn": (0.803, 0.015),
    "mlp_pe": (0.578, 0.027),
    "gcn_pe": (0.805, 0.016),
    "graph_mlp": 0.681,
    "graph_gcn": 0.702,
}

ANSWERS = {
    "gcn_vs_mlp": "The GCN is 23 points better. Papers mostly cite papers on their own topic, so averaging over "
    "neighbours removes noise from the word vectors and lets 140 labels reach much more of the graph.",
    "f0": "To the square root of the degree: L D^1/2 1 = D^1/2 1 - D^-1/2 A 1 = 0. inspect_toy checks it.",
    "pe_impact": "Less than one standard deviation for both models. Cora has 78 components, so the lowest "
    "eigenvectors mostly mark small components, and entries of unit vectors are tiny beside 0/1 features.",
    "best_graph_model": "The GCN with mean pooling, but only by 0.02 ROC-AUC, which is about the seed noise.",
}


def run_cora(node_model, config):
    data = get_cora()
    if "k" in config:
        data = add_laplacian_eigenvector_pe(data, config["k"])
    accs = []
    for seed in range(10):
        torch.manual_seed(seed)
        split = generate_cora_split(data, seed)
        net = node_model(data.num_features, config["hidden_dim"], 7, config["num_layers"], config["dropout"])
        accs.append(eval_node(train_node(net, data, split, config), data, split["test"]))
    return float(np.mean(accs)), float(np.std(accs))


def run_molhiv(node_model, config):
    train, valid, test, evaluator, tasks = get_molhiv(config["batch_size"])
    shape = config["hidden_dim"], tasks, config["num_layers"], config["dropout"]
    net = GCN_Graph(node_model, *shape, POOLS[config["pool"]]).to(DEVICE)
    adam = torch.optim.Adam(net.parameters(), lr=config["lr"])
    history = []
    for _ in range(config["epochs"]):
        train_graph(net, train, adam)
        history.append((eval_graph(net, valid, evaluator), eval_graph(net, test, evaluator)))
    return max(history, key=lambda pair: pair[0])[1]


if __name__ == "__main__":
    print(cp.cuda.runtime.getDeviceProperties(GPU)["name"].decode(), "CuPy", cp.__version__)
    inspect_toy()
    for name, config in CONFIGS.items():
        run = run_molhiv if name.startswith("graph") else run_cora
        print(name, run(GCN if "gcn" in name else MLP, config))
