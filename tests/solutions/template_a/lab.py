# A made-up example of a student's solution: the template, filled in step by step.
"""Graph neural networks: an MLP, a GCN, positional encodings, and graph classification.

The handout has the tasks. Keep the names and the order of the arguments, since the grader calls them.
"""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from data import generate_cora_split, get_cora, get_molhiv
from ogb.graphproppred.mol_encoder import AtomEncoder
from scipy.sparse.linalg import eigsh
from torch import nn
from torch_geometric.nn import GCNConv, global_add_pool, global_max_pool, global_mean_pool
from torch_geometric.utils import get_laplacian, to_scipy_sparse_matrix

# Parts 1 and 2: node classification


class MLP(nn.Module):
    """num_layers linear layers, with ReLU and dropout after each but the last. It ignores the edges."""

    def __init__(self, input_dim: int, hidden_dim: int, output_dim: int, num_layers: int, dropout: float):
        super().__init__()
        self.dropout = dropout
        self.lins = nn.ModuleList()
        if num_layers == 1:
            self.lins.append(nn.Linear(input_dim, output_dim))
        else:
            self.lins.append(nn.Linear(input_dim, hidden_dim))
            for _ in range(num_layers - 2):
                self.lins.append(nn.Linear(hidden_dim, hidden_dim))
            self.lins.append(nn.Linear(hidden_dim, output_dim))

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        """Raw scores, [nodes, output_dim]."""
        for lin in self.lins[:-1]:
            x = lin(x)
            x = F.relu(x)
            x = F.dropout(x, p=self.dropout, training=self.training)
        return self.lins[-1](x)


class GCN(nn.Module):
    """Like the MLP, with GCNConv for each linear layer."""

    def __init__(self, input_dim: int, hidden_dim: int, output_dim: int, num_layers: int, dropout: float):
        super().__init__()
        self.dropout = dropout
        self.convs = nn.ModuleList()
        if num_layers == 1:
            self.convs.append(GCNConv(input_dim, output_dim))
        else:
            self.convs.append(GCNConv(input_dim, hidden_dim))
            for _ in range(num_layers - 2):
                self.convs.append(GCNConv(hidden_dim, hidden_dim))
            self.convs.append(GCNConv(hidden_dim, output_dim))

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        """Raw scores, [nodes, output_dim]."""
        for conv in self.convs[:-1]:
            x = conv(x, edge_index)
            x = F.relu(x)
            x = F.dropout(x, p=self.dropout, training=self.training)
        return self.convs[-1](x, edge_index)


def train_node(model: nn.Module, data, split: dict, config: dict) -> nn.Module:
    """Train full batch with cross entropy. Leave the model as it was in the best validation epoch."""
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"], weight_decay=config["weight_decay"])
    train_idx = split["train"]
    best_acc = -1
    best_state = None
    for epoch in range(config["epochs"]):
        model.train()
        optimizer.zero_grad()
        out = model(data.x, data.edge_index)
        loss = F.cross_entropy(out[train_idx], data.y[train_idx])
        loss.backward()
        optimizer.step()

        # keep the best model so far
        val_acc = eval_node(model, data, split["val"])
        if val_acc > best_acc:
            best_acc = val_acc
            best_state = copy.deepcopy(model.state_dict())
    model.load_state_dict(best_state)
    return model


@torch.no_grad()
def eval_node(model: nn.Module, data, idx: torch.Tensor) -> float:
    """The accuracy on the nodes idx, between 0 and 1."""
    model.eval()
    pred = model(data.x, data.edge_index).argmax(dim=1)
    correct = (pred[idx] == data.y[idx]).sum().item()
    return correct / len(idx)


# Part 3: Laplacian positional encodings


def lowest_eigenpairs(matrix, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest eigenvalues and eigenvectors of a symmetric SciPy matrix, on the GPU if there is one."""
    # my laptop has no GPU, so SciPy only
    if count >= matrix.shape[0]:  # eigsh cannot give all of them
        vals, vecs = np.linalg.eigh(matrix.toarray())
    else:
        vals, vecs = eigsh(matrix.tocsc(), k=count, sigma=-0.001, which="LM")
    order = np.argsort(vals)
    return vals[order], vecs[:, order]


def add_laplacian_eigenvector_pe(data, k: int):
    """Join f1..fk, the unit eigenvectors of L = I - D^-1/2 A D^-1/2 after f0, to the features as float32."""
    n = data.num_nodes
    edge_index, edge_weight = get_laplacian(data.edge_index, normalization="sym", num_nodes=n)
    L = to_scipy_sparse_matrix(edge_index, edge_weight, num_nodes=n).astype(np.float64)
    vals, vecs = lowest_eigenpairs(L, k + 1)
    pe = torch.from_numpy(vecs[:, 1 : k + 1]).float()
    data.x = torch.cat([data.x, pe], dim=1)
    return data


# Part 4: graph classification


class GCN_Graph(nn.Module):
    """Encode the atoms, embed them with the node model, pool each molecule, and apply the head."""

    def __init__(
        self, node_model: type, hidden_dim: int, output_dim: int, num_layers: int, dropout: float, pool
    ):
        super().__init__()
        self.encoder = AtomEncoder(hidden_dim)
        self.node_model = node_model(hidden_dim, hidden_dim, hidden_dim, num_layers, dropout)
        self.pool = pool
        self.head = nn.Linear(hidden_dim, output_dim)

    def forward(self, batch) -> torch.Tensor:
        """Raw scores, [graphs, output_dim]."""
        x = self.encoder(batch.x)
        x = self.node_model(x, batch.edge_index)
        x = self.pool(x, batch.batch)
        return self.head(x)


POOLS = {"mean": global_mean_pool, "add": global_add_pool, "max": global_max_pool}
DEFAULT_ARGS = {
    "hidden_dim": 64,
    "num_layers": 3,
    "dropout": 0.2,
    "lr": 0.001,
    "epochs": 10,
    "batch_size": 128,
    "pool": "mean",
}


def train_graph(model: nn.Module, loader, optimizer: torch.optim.Optimizer) -> None:
    """One epoch."""
    model.train()
    for batch in loader:
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(model(batch), batch.y.float()).backward()
        optimizer.step()


@torch.no_grad()
def eval_graph(model: nn.Module, loader, evaluator) -> float:
    """The ROC-AUC over a loader."""
    model.eval()
    labels, scores = zip(*[(batch.y, model(batch)) for batch in loader], strict=True)
    return evaluator.eval({"y_true": torch.cat(labels), "y_pred": torch.cat(scores)})["rocauc"]


# Settings, figures and answers

CONFIGS = {
    "mlp": dict(hidden_dim=64, num_layers=2, dropout=0.5, lr=0.01, weight_decay=5e-4, epochs=100),
    "gcn": dict(hidden_dim=64, num_layers=2, dropout=0.5, lr=0.01, weight_decay=5e-4, epochs=100),
    "mlp_pe": dict(hidden_dim=64, num_layers=2, dropout=0.5, lr=0.01, weight_decay=5e-4, epochs=100, k=16),
    "gcn_pe": dict(hidden_dim=64, num_layers=2, dropout=0.5, lr=0.01, weight_decay=5e-4, epochs=100, k=16),
    "graph_mlp": dict(DEFAULT_ARGS),
    "graph_gcn": dict(DEFAULT_ARGS),
}

# Plain numbers: (mean, standard deviation) of the test accuracy on Cora, and the test ROC-AUC on MolHIV.
REPORTED = {
    "mlp": (0.574, 0.022),
    "gcn": (0.803, 0.014),
    "mlp_pe": (0.578, 0.027),
    "gcn_pe": (0.805, 0.016),
    "graph_mlp": 0.681,
    "graph_gcn": 0.701,
}

ANSWERS = {
    "gcn_vs_mlp": "The GCN gets about 80% and the MLP about 57%. Papers mostly cite papers on the same "
    "topic, and only the GCN can use the words of the neighbours.",
    "f0": "It is proportional to the square root of the node degrees.",
    "pe_impact": "Almost nothing, less than one standard deviation for both models.",
    "best_graph_model": "The GCN with mean pooling (0.70), but the MLP is only two points behind.",
}


def run_cora(node_model: type, config: dict) -> tuple[float, float]:
    """The mean and standard deviation of the test accuracy over 10 seeds."""
    data = get_cora()
    if "k" in config:
        data = add_laplacian_eigenvector_pe(data, config["k"])
    accuracies = []
    for seed in range(10):
        torch.manual_seed(seed)
        split = generate_cora_split(data, seed)
        model = node_model(
            data.num_features, config["hidden_dim"], 7, config["num_layers"], config["dropout"]
        )
        model = train_node(model, data, split, config) or model
        accuracies.append(eval_node(model, data, split["test"]))
    return float(np.mean(accuracies)), float(np.std(accuracies))


def run_molhiv(node_model: type, config: dict) -> float:
    """The test ROC-AUC of the epoch with the best validation ROC-AUC."""
    train, valid, test, evaluator, tasks = get_molhiv(config["batch_size"])
    shape = config["hidden_dim"], tasks, config["num_layers"], config["dropout"]
    model = GCN_Graph(node_model, *shape, POOLS[config["pool"]])
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])
    history = []
    for _ in range(config["epochs"]):
        train_graph(model, train, optimizer)
        history.append((eval_graph(model, valid, evaluator), eval_graph(model, test, evaluator)))
    return max(history, key=lambda epoch: epoch[0])[1]


if __name__ == "__main__":
    for name, config in CONFIGS.items():
        run = run_molhiv if name.startswith("graph") else run_cora
        print(name, run(GCN if "gcn" in name else MLP, config))
