# A made-up example of a student's solution: the template, with selection by validation loss.
"""Graph neural networks: an MLP, a GCN, positional encodings, and graph classification.

The handout has the tasks. Keep the names and the order of the arguments, since the grader calls them.
"""

import copy

import numpy as np
import scipy.sparse.linalg as sla
import torch
import torch.nn.functional as F
from data import generate_cora_split, get_cora, get_molhiv
from ogb.graphproppred.mol_encoder import AtomEncoder
from torch import nn
from torch_geometric.nn import GCNConv, global_add_pool, global_max_pool, global_mean_pool
from torch_geometric.utils import get_laplacian, to_scipy_sparse_matrix

# Parts 1 and 2: node classification


class MLP(nn.Module):
    """num_layers linear layers, with ReLU and dropout after each but the last. It ignores the edges."""

    def __init__(self, input_dim: int, hidden_dim: int, output_dim: int, num_layers: int, dropout: float):
        super().__init__()
        blocks = []
        width = input_dim
        for _ in range(num_layers - 1):
            blocks += [nn.Linear(width, hidden_dim), nn.ReLU(), nn.Dropout(dropout)]
            width = hidden_dim
        blocks.append(nn.Linear(width, output_dim))
        self.net = nn.Sequential(*blocks)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        """Raw scores, [nodes, output_dim]."""
        return self.net(x)


class GCN(nn.Module):
    """Like the MLP, with GCNConv for each linear layer."""

    def __init__(self, input_dim: int, hidden_dim: int, output_dim: int, num_layers: int, dropout: float):
        super().__init__()
        self.num_layers = num_layers
        self.p = dropout
        self.layers = nn.ModuleList()
        for i in range(num_layers):
            d_in = input_dim if i == 0 else hidden_dim
            d_out = output_dim if i == num_layers - 1 else hidden_dim
            self.layers.append(GCNConv(d_in, d_out))

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        """Raw scores, [nodes, output_dim]."""
        for i in range(self.num_layers):
            x = self.layers[i](x, edge_index)
            if i != self.num_layers - 1:
                x = F.dropout(x.relu(), self.p, self.training)
        return x


def train_node(model: nn.Module, data, split: dict, config: dict) -> nn.Module:
    """Train full batch with cross entropy. Leave the model as it was in the best validation epoch."""
    lr, wd, epochs = config["lr"], config["weight_decay"], config["epochs"]
    optim = torch.optim.Adam(model.parameters(), lr=lr, weight_decay=wd)
    tr, va = split["train"], split["val"]
    lowest, weights = float("inf"), copy.deepcopy(model.state_dict())
    for _ in range(epochs):
        model.train()
        log_probs = F.log_softmax(model(data.x, data.edge_index), dim=1)
        F.nll_loss(log_probs[tr], data.y[tr]).backward()
        optim.step()
        optim.zero_grad()

        # The validation loss is smoother than the accuracy, so I select on that.
        model.eval()
        with torch.no_grad():
            val_loss = F.cross_entropy(model(data.x, data.edge_index)[va], data.y[va]).item()
        if val_loss < lowest:
            lowest = val_loss
            weights = {name: value.clone() for name, value in model.state_dict().items()}
    model.load_state_dict(weights)
    return model


@torch.no_grad()
def eval_node(model: nn.Module, data, idx: torch.Tensor) -> float:
    """The accuracy on the nodes idx, between 0 and 1."""
    model.eval()
    _, predicted = torch.max(model(data.x, data.edge_index), 1)
    hits = predicted.eq(data.y).cpu().numpy()
    return float(np.mean(hits[idx.cpu().numpy()]))


# Part 3: Laplacian positional encodings


def lowest_eigenpairs(matrix, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest eigenvalues and eigenvectors of a symmetric SciPy matrix, on the GPU if there is one."""
    size = matrix.shape[0]
    if size <= 300:
        values, vectors = np.linalg.eigh(matrix.toarray())
    else:
        basis = min(size, max(4 * count, 64))  # more Lanczos vectors than the default, for Cora
        values, vectors = sla.eigsh(matrix, count, which="SA", ncv=basis, tol=1e-9)
    ascending = np.argsort(values)[:count]
    return values[ascending], vectors[:, ascending]


def add_laplacian_eigenvector_pe(data, k: int):
    """Join f1..fk, the unit eigenvectors of L = I - D^-1/2 A D^-1/2 after f0, to the features as float32."""
    N = data.x.size(0)
    index, weight = get_laplacian(data.edge_index, None, "sym", torch.float64, N)
    laplacian = to_scipy_sparse_matrix(index, weight, N).tocsr()
    f = lowest_eigenpairs(laplacian, k + 1)[1]
    f = np.delete(f, 0, axis=1)
    result = copy.copy(data)
    result.x = torch.from_numpy(np.concatenate([data.x.numpy(), f], axis=1).astype(np.float32))
    return result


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
        x, edge_index, graph_id = batch.x, batch.edge_index, batch.batch
        embeddings = self.node_model(self.encoder(x), edge_index)
        return self.head(self.pool(embeddings, graph_id))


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
    "mlp": (0.572, 0.021),
    "gcn": (0.806, 0.013),
    "mlp_pe": (0.576, 0.026),
    "gcn_pe": (0.806, 0.016),
    "graph_mlp": 0.68,
    "graph_gcn": 0.7,
}

ANSWERS = {
    "gcn_vs_mlp": "The GCN is clearly better (0.81 against 0.57). Cora is homophilous, so averaging over "
    "two hops removes much of the noise in a single bag of words.",
    "f0": "f0 is proportional to D^1/2 times the all-ones vector, i.e. the root of the degree.",
    "pe_impact": "No significant change. The entries are small next to the 0/1 word features, and the "
    "eigenvalue 0 is repeated, so they say little about the main component.",
    "best_graph_model": "GCN, three layers, mean pooling. With so few positive test molecules I would not "
    "trust differences of one or two points.",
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
