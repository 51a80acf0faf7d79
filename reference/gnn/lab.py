"""Graph neural networks: an MLP, a GCN, positional encodings, and graph classification.

The handout has the tasks. Keep the names and the order of the arguments, since the grader calls them.
"""

import copy

import numpy as np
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
        # SOLUTION
        widths = [input_dim] + [hidden_dim] * (num_layers - 1) + [output_dim]
        self.layers = nn.ModuleList(nn.Linear(widths[i], widths[i + 1]) for i in range(num_layers))
        self.dropout = dropout
        # END

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        """Raw scores, [nodes, output_dim]."""
        # SOLUTION
        for layer in self.layers[:-1]:
            x = F.relu(layer(x))
            x = F.dropout(x, p=self.dropout, training=self.training)
        return self.layers[-1](x)
        # END


class GCN(nn.Module):
    """Like the MLP, with GCNConv for each linear layer."""

    def __init__(self, input_dim: int, hidden_dim: int, output_dim: int, num_layers: int, dropout: float):
        super().__init__()
        # SOLUTION
        widths = [input_dim] + [hidden_dim] * (num_layers - 1) + [output_dim]
        self.convs = nn.ModuleList(GCNConv(widths[i], widths[i + 1]) for i in range(num_layers))
        self.dropout = dropout
        # END

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        """Raw scores, [nodes, output_dim]."""
        # SOLUTION
        for conv in self.convs[:-1]:
            x = F.relu(conv(x, edge_index))
            x = F.dropout(x, p=self.dropout, training=self.training)
        return self.convs[-1](x, edge_index)
        # END


def train_node(model: nn.Module, data, split: dict, config: dict) -> nn.Module:
    """Train full batch with cross entropy. Leave the model as it was in the best validation epoch."""
    # SOLUTION
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"], weight_decay=config["weight_decay"])
    best_accuracy, best_state = -1.0, None
    for _ in range(config["epochs"]):
        model.train()
        optimizer.zero_grad()
        # The whole graph goes in, but only the training nodes' labels are used.
        scores = model(data.x, data.edge_index)
        loss = F.cross_entropy(scores[split["train"]], data.y[split["train"]])
        loss.backward()
        optimizer.step()

        accuracy = eval_node(model, data, split["val"])
        if accuracy > best_accuracy:
            # state_dict() only points at the weights, which the next step changes.
            best_accuracy, best_state = accuracy, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_state)
    return model
    # END


@torch.no_grad()
def eval_node(model: nn.Module, data, idx: torch.Tensor) -> float:
    """The accuracy on the nodes idx, between 0 and 1."""
    # SOLUTION
    model.eval()
    predicted = model(data.x, data.edge_index).argmax(dim=1)
    return (predicted[idx] == data.y[idx]).float().mean().item()
    # END


# Part 3: Laplacian positional encodings


def lowest_eigenpairs(matrix, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest eigenvalues and eigenvectors of a symmetric SciPy matrix, on the GPU if there is one."""
    # SOLUTION
    try:
        import cupy
        from cupyx.scipy.sparse import csr_matrix
        from cupyx.scipy.sparse.linalg import eigsh

        on_gpu = torch.cuda.is_available()
    except ImportError:
        on_gpu = False
    if (
        matrix.shape[0] < 100
    ):  # Lanczos needs room to work in, and a matrix this small is quick to solve whole
        values, vectors = np.linalg.eigh(matrix.toarray())
        return values[:count], vectors[:, :count]
    if on_gpu:
        values, vectors = eigsh(csr_matrix(matrix), k=count, which="SA", tol=1e-8)
        return cupy.asnumpy(values), cupy.asnumpy(vectors)
    from scipy.sparse import identity
    from scipy.sparse.linalg import eigsh

    # ARPACK can overlook an eigenvalue of exactly 0, or stall on it, so the spectrum is moved up and back.
    values, vectors = eigsh(matrix + identity(matrix.shape[0]), k=count, which="SA", tol=1e-10)
    return values - 1, vectors
    # END


def add_laplacian_eigenvector_pe(data, k: int):
    """Join f1..fk, the unit eigenvectors of L = I - D^-1/2 A D^-1/2 after f0, to the features as float32."""
    # SOLUTION
    n = data.num_nodes
    edge_index, weight = get_laplacian(data.edge_index, normalization="sym", dtype=torch.float64, num_nodes=n)
    laplacian = to_scipy_sparse_matrix(edge_index, weight, num_nodes=n).tocsr()
    values, vectors = lowest_eigenpairs(laplacian, k + 1)
    vectors = vectors[:, np.argsort(values)]
    encodings = torch.from_numpy(vectors[:, 1:]).float()

    data = copy.copy(data)
    data.x = torch.cat([data.x, encodings.to(data.x.device)], dim=1)
    return data
    # END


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
        # SOLUTION
        atoms = self.encoder(batch.x)
        embeddings = self.node_model(atoms, batch.edge_index)
        molecules = self.pool(embeddings, batch.batch)
        return self.head(molecules)
        # END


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
    # SOLUTION
    "mlp": dict(hidden_dim=64, num_layers=2, dropout=0.8, lr=0.01, weight_decay=0.02, epochs=100),
    "gcn": dict(hidden_dim=64, num_layers=2, dropout=0.8, lr=0.01, weight_decay=0.02, epochs=100),
    "mlp_pe": dict(hidden_dim=64, num_layers=2, dropout=0.8, lr=0.01, weight_decay=0.02, epochs=100, k=16),
    "gcn_pe": dict(hidden_dim=64, num_layers=2, dropout=0.8, lr=0.01, weight_decay=0.02, epochs=100, k=4),
    "graph_mlp": dict(DEFAULT_ARGS, pool="max"),
    # TEMPLATE
    # "mlp": dict(hidden_dim=8, num_layers=3, dropout=0.5, lr=0.001, weight_decay=0.0, epochs=30),
    # "gcn": dict(hidden_dim=8, num_layers=3, dropout=0.5, lr=0.001, weight_decay=0.0, epochs=30),
    # "mlp_pe": dict(hidden_dim=8, num_layers=3, dropout=0.5, lr=0.001, weight_decay=0.0, epochs=30, k=4),
    # "gcn_pe": dict(hidden_dim=8, num_layers=3, dropout=0.5, lr=0.001, weight_decay=0.0, epochs=30, k=4),
    # "graph_mlp": dict(DEFAULT_ARGS),
    # END
    "graph_gcn": dict(DEFAULT_ARGS),
}

# Plain numbers: (mean, standard deviation) of the test accuracy on Cora, and the test ROC-AUC on MolHIV.
REPORTED = {
    # SOLUTION
    "mlp": (0.585, 0.019),
    "gcn": (0.814, 0.013),
    "mlp_pe": (0.591, 0.020),
    "gcn_pe": (0.814, 0.015),
    "graph_mlp": 0.673,
    "graph_gcn": 0.700,
    # TEMPLATE
    # "mlp": None,
    # "gcn": None,
    # "mlp_pe": None,
    # "gcn_pe": None,
    # "graph_mlp": None,
    # "graph_gcn": None,
    # END
}

ANSWERS = {
    # SOLUTION
    "gcn_vs_mlp": "The GCN is over 20 points better. Papers mostly cite their own topic, so averaging over "
    "neighbours removes noise from the words and lets 140 labels speak for the nodes around them.",
    "f0": "The square root of each node's degree: L D^1/2 1 = D^-1/2 (D - A) 1 = 0.",
    "pe_impact": "Nothing beyond the noise. Cora has 78 components, so its lowest eigenvectors mostly say "
    "which component a paper is in, and nine papers in ten are in the same one.",
    "best_graph_model": "The GCN with mean pooling, as it also sees the bonds. With only 130 "
    "positives in the test set, one run cannot settle a difference of 0.01.",
    # TEMPLATE
    # "gcn_vs_mlp": "",
    # "f0": "",
    # "pe_impact": "",
    # "best_graph_model": "",
    # END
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
