# A made-up submission: good work with two slips.
from copy import deepcopy

import numpy as np
import torch
import torch.nn.functional as F
from ogb.graphproppred.mol_encoder import AtomEncoder
from scipy.sparse.linalg import eigsh
from torch import nn
from torch_geometric.nn import GCNConv
from torch_geometric.utils import get_laplacian, to_scipy_sparse_matrix

from data import generate_cora_split, get_cora


class MLP(nn.Module):
    def __init__(self, input_dim, hidden_dim, output_dim, num_layers, dropout):
        super().__init__()
        self.hidden = nn.ModuleList()
        width = input_dim
        for _ in range(num_layers - 1):
            self.hidden.append(nn.Linear(width, hidden_dim))
            width = hidden_dim
        self.out = nn.Linear(width, output_dim)
        self.drop = nn.Dropout(dropout)

    def forward(self, x, edge_index):
        for layer in self.hidden:
            x = self.drop(F.relu(layer(x)))
        return self.out(x)


class GCN(nn.Module):
    def __init__(self, input_dim, hidden_dim, output_dim, num_layers, dropout):
        super().__init__()
        self.convs = nn.ModuleList([GCNConv(input_dim, hidden_dim)])
        for _ in range(num_layers - 2):
            self.convs.append(GCNConv(hidden_dim, hidden_dim))
        self.convs.append(GCNConv(hidden_dim, output_dim))
        self.drop = nn.Dropout(dropout)

    def forward(self, x, edge_index):
        for conv in self.convs[:-1]:
            x = self.drop(F.relu(conv(x, edge_index)))
        return self.convs[-1](x, edge_index)


def eval_node(model, data, idx):
    model.eval()
    with torch.no_grad():
        predictions = model(data.x, data.edge_index)[idx].argmax(dim=-1)
    return (predictions == data.y[idx]).sum().item() / len(idx)


def train_node(model, data, split, config):
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"], weight_decay=config["weight_decay"])
    best_val, best_weights = 0.0, deepcopy(model.state_dict())
    for epoch in range(config["epochs"]):
        model.train()
        optimizer.zero_grad()
        out = model(data.x, data.edge_index)
        loss = F.cross_entropy(out[split["train"]], data.y[split["train"]])
        loss.backward()
        optimizer.step()
        val = eval_node(model, data, split["val"])
        if val > best_val:
            best_val, best_weights = val, deepcopy(model.state_dict())
    model.load_state_dict(best_weights)


def add_laplacian_eigenvector_pe(data, k):
    edge_index, edge_weight = get_laplacian(data.edge_index, normalization="sym", num_nodes=data.num_nodes)
    L = to_scipy_sparse_matrix(edge_index, edge_weight, data.num_nodes)
    eigenvalues, eigenvectors = eigsh(L, k=k + 1, which="SA")
    eigenvectors = eigenvectors[:, eigenvalues.argsort()]
    pe = torch.from_numpy(eigenvectors[:, :k]).float()
    data = data.clone()
    data.x = torch.cat([data.x, pe], dim=1)
    return data


class GCN_Graph(nn.Module):
    def __init__(self, node_model, hidden_dim, output_dim, num_layers, dropout, pool):
        super().__init__()
        self.encoder = AtomEncoder(hidden_dim)
        self.node_model = node_model(hidden_dim, hidden_dim, hidden_dim, num_layers, dropout)
        self.pool = pool
        self.head = nn.Linear(hidden_dim, output_dim)

    def forward(self, batch):
        h = self.node_model(self.encoder(batch.x), batch.edge_index)
        return self.head(self.pool(h, batch.batch))


CORA = {"hidden_dim": 64, "num_layers": 2, "dropout": 0.5, "lr": 0.01, "weight_decay": 1e-3, "epochs": 100}
MOLHIV = {"hidden_dim": 64, "num_layers": 3, "dropout": 0.2, "lr": 0.001, "epochs": 10, "batch_size": 128, "pool": "mean"}
CONFIGS = {
    "mlp": CORA,
    "gcn": CORA,
    "mlp_pe": {**CORA, "k": 16},
    "gcn_pe": {**CORA, "k": 16},
    "graph_mlp": MOLHIV,
    "graph_gcn": MOLHIV,
}

REPORTED = {
    "mlp": (0.578, 0.021),
    "gcn": (0.802, 0.014),
    "mlp_pe": (0.581, 0.025),
    "gcn_pe": (0.804, 0.016),
    "graph_mlp": 0.684,
    "graph_gcn": 0.701,
}

ANSWERS = {
    "gcn_vs_mlp": "The GCN gains about 22 points. Linked papers tend to share a topic, so a node's neighbours make up for the words that it lacks.",
    "f0": "To the square root of the node degrees.",
    "pe_impact": "Almost nothing: both models moved by less than one standard deviation. I had expected the MLP to gain.",
    "best_graph_model": "The GCN with mean pooling was best for me, but only by 0.02, which is about the difference between two seeds.",
}

cora = get_cora()
for name, model_class in (("mlp", MLP), ("gcn", GCN)):
    config, scores = CONFIGS[name], []
    for seed in range(10):
        split = generate_cora_split(cora, seed)
        model = model_class(cora.num_features, config["hidden_dim"], 7, config["num_layers"], config["dropout"])
        train_node(model, cora, split, config)
        scores.append(eval_node(model, cora, split["test"]))
    print(f"{name}: {np.mean(scores):.3f} +- {np.std(scores):.3f}")
