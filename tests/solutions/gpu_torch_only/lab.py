"""A made-up example solution, not a real student's work.

Plain PyTorch throughout: CuPy would not install on the cluster, so the eigensolver is my own
(Chebyshev-filtered subspace iteration, after Zhou and Saad). It uses the GPU when the job gets one.
"""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, field

import torch
from data import generate_cora_split, get_cora, get_molhiv, get_toy
from ogb.graphproppred.mol_encoder import AtomEncoder
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCNConv, global_add_pool, global_max_pool, global_mean_pool
from torch_geometric.utils import get_laplacian

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
if device.type == "cuda":
    torch.backends.cudnn.benchmark = True
    print(f"running on {torch.cuda.get_device_name(device)}")


def device_of(module: nn.Module) -> torch.device:
    return next(module.parameters()).device


class Stack(nn.Module):
    """What the two node models share. A subclass says what a layer is and how to call it."""

    def __init__(self, input_dim: int, hidden_dim: int, output_dim: int, num_layers: int, dropout: float):
        super().__init__()
        self.layers = nn.ModuleList()
        for i in range(num_layers):
            fan_in = input_dim if i == 0 else hidden_dim
            fan_out = output_dim if i == num_layers - 1 else hidden_dim
            self.layers.append(self.make_layer(fan_in, fan_out))
        self.between = nn.Sequential(nn.ReLU(), nn.Dropout(dropout))

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        *body, last = self.layers
        for layer in body:
            x = self.between(self.call_layer(layer, x, edge_index))
        return self.call_layer(last, x, edge_index)


class MLP(Stack):
    def make_layer(self, fan_in: int, fan_out: int) -> nn.Module:
        return nn.Linear(fan_in, fan_out)

    def call_layer(self, layer: nn.Module, x: Tensor, edge_index: Tensor) -> Tensor:
        return layer(x)


class GCN(Stack):
    def make_layer(self, fan_in: int, fan_out: int) -> nn.Module:
        return GCNConv(fan_in, fan_out)

    def call_layer(self, layer: nn.Module, x: Tensor, edge_index: Tensor) -> Tensor:
        return layer(x, edge_index)


@dataclass
class Checkpoint:
    """The best weights so far, kept in host memory."""

    score: float = -math.inf
    weights: dict[str, Tensor] = field(default_factory=dict)

    def offer(self, score: float, model: nn.Module) -> None:
        if score > self.score:
            self.score = score
            self.weights = {name: t.detach().to("cpu", copy=True) for name, t in model.state_dict().items()}


def train_node(model: nn.Module, data: Data, split: dict, config: dict) -> nn.Module:
    model.to(device)
    graph = Data(x=data.x, edge_index=data.edge_index, y=data.y).to(device, non_blocking=True)
    nodes = {part: index.to(device) for part, index in split.items()}
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.Adam(
        model.parameters(), lr=config["lr"], weight_decay=config["weight_decay"], fused=device.type == "cuda"
    )
    best = Checkpoint()

    for _ in range(config["epochs"]):
        model.train()
        logits = model(graph.x, graph.edge_index)
        criterion(logits[nodes["train"]], graph.y[nodes["train"]]).backward()
        optimizer.step()
        optimizer.zero_grad()
        best.offer(eval_node(model, graph, nodes["val"]), model)

    model.load_state_dict(best.weights)
    return model


@torch.no_grad()
def eval_node(model: nn.Module, data: Data, idx: Tensor) -> float:
    model.eval()
    here = device_of(model)
    guesses = model(data.x.to(here), data.edge_index.to(here)).argmax(dim=-1)
    hits = guesses.eq(data.y.to(here))[idx.to(here)]
    return int(hits.sum()) / hits.numel()


SMALL_GRAPH = 500


def laplacian(data: Data) -> Tensor:
    """The symmetrically normalised Laplacian: sparse, float64, on the device."""
    n = data.num_nodes
    index, weight = get_laplacian(data.edge_index.to(device), normalization="sym", dtype=torch.float64, num_nodes=n)
    return torch.sparse_coo_tensor(index, weight, (n, n)).coalesce().to_sparse_csr()


def chebyshev_filter(matrix: Tensor, block: Tensor, cut: float) -> Tensor:
    """Damp the eigenvalues in [cut, 2], and blow up the lower ones by a factor of 1e6 at most."""
    centre, radius = (2 + cut) / 2, (2 - cut) / 2
    order = max(2, min(200, int(14 / math.acosh(centre / radius))))
    before, now = block, (matrix @ block - centre * block) / radius
    for _ in range(order - 1):
        after = torch.addmm(now, matrix, now, beta=-2 * centre / radius, alpha=2 / radius)
        before, now = now, after.sub_(before)
    return now


def lowest_eigenpairs(matrix: Tensor, count: int, tol: float = 1e-8) -> tuple[Tensor, Tensor]:
    n = matrix.size(0)
    width = count + max(8, count // 2)
    if n <= max(SMALL_GRAPH, 3 * width):
        values, vectors = torch.linalg.eigh(matrix.to_dense())
        return values[:count], vectors[:, :count]

    rng = torch.Generator(device=matrix.device).manual_seed(0)
    block = torch.randn(n, width, generator=rng, device=matrix.device, dtype=matrix.dtype)
    for _ in range(2000):
        basis = torch.linalg.qr(block).Q.contiguous()
        image = matrix @ basis
        values, rotation = torch.linalg.eigh(basis.mT @ image)
        block = basis @ rotation
        residuals = torch.linalg.vector_norm(image @ rotation - block * values, dim=0)
        if residuals[:count].max() < tol:
            return values[:count], block[:, :count]
        # The margin keeps the filter working when the whole block lies in Cora's null space.
        block = chebyshev_filter(matrix, block, min(values[-1].item() + 1e-4, 1.9))
    raise RuntimeError("the subspace iteration did not converge")


@torch.no_grad()
def add_laplacian_eigenvector_pe(data: Data, k: int) -> Data:
    _, f = lowest_eigenpairs(laplacian(data), k + 1)
    encodings = f[:, 1:].to(device=data.x.device, dtype=torch.float32)
    data.x = torch.hstack((data.x, encodings))
    if device.type == "cuda":
        torch.cuda.empty_cache()
    return data


def draw_toy(path: str = "toy.pdf") -> None:
    from matplotlib import pyplot
    from matplotlib.collections import LineCollection

    toy = add_laplacian_eigenvector_pe(get_toy(), 2)
    figure, panels = pyplot.subplots(ncols=2)
    for panel, colours in zip(panels, toy.x[:, -2:].T):
        panel.add_collection(LineCollection(toy.pos[toy.edge_index.T].numpy(), colors="grey", zorder=0))
        panel.scatter(toy.pos[:, 0], toy.pos[:, 1], c=colours, cmap="RdBu")
    figure.savefig(path)


class GCN_Graph(nn.Module):
    def __init__(self, node_model: type, hidden_dim: int, output_dim: int, num_layers: int, dropout: float, pool):
        super().__init__()
        self.encoder = AtomEncoder(hidden_dim)
        self.node_model = node_model(hidden_dim, hidden_dim, hidden_dim, num_layers, dropout)
        self.pool = pool
        self.head = nn.Linear(hidden_dim, output_dim)

    def forward(self, batch: Batch) -> Tensor:
        here = device_of(self)
        atoms, bonds, owner = (t.to(here, non_blocking=True) for t in (batch.x, batch.edge_index, batch.batch))
        embeddings = self.node_model(self.encoder(atoms), bonds)
        return self.head(self.pool(embeddings, owner))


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
    model.train()
    for batch in loader:
        optimizer.zero_grad()
        scores = model(batch)
        nn.functional.binary_cross_entropy_with_logits(scores, batch.y.to(scores)).backward()
        optimizer.step()


@torch.inference_mode()
def eval_graph(model: nn.Module, loader, evaluator) -> float:
    model.eval()
    labels, scores = zip(*[(batch.y, model(batch).cpu()) for batch in loader])
    return evaluator.eval({"y_true": torch.cat(labels), "y_pred": torch.cat(scores)})["rocauc"]


CONFIGS = {
    "mlp": {"hidden_dim": 64, "num_layers": 2, "dropout": 0.5, "lr": 0.01, "weight_decay": 1e-3, "epochs": 80},
    "gcn": {"hidden_dim": 64, "num_layers": 2, "dropout": 0.6, "lr": 0.01, "weight_decay": 5e-4, "epochs": 80},
    "graph_mlp": DEFAULT_ARGS | {"epochs": 12},
    "graph_gcn": DEFAULT_ARGS | {"epochs": 12},
}
CONFIGS["mlp_pe"] = CONFIGS["mlp"] | {"k": 8}
CONFIGS["gcn_pe"] = CONFIGS["gcn"] | {"k": 8}

REPORTED = {
    "mlp": (0.577, 0.021),
    "gcn": (0.804, 0.014),
    "mlp_pe": (0.575, 0.023),
    "gcn_pe": (0.803, 0.015),
    "graph_mlp": 0.688,
    "graph_gcn": 0.705,
}

ANSWERS = {
    "gcn_vs_mlp": (
        "0.80 against 0.58. Cora is homophilous, and the GCN sees the words of a paper's two-hop "
        "neighbourhood, while the MLP has to fit 1,433 features from 140 isolated examples."
    ),
    "f0": "f0(v) is proportional to sqrt(deg(v)), with eigenvalue 0.",
    "pe_impact": (
        "Nothing measurable. My solver returns nine eigenvalues that are all zero: the null space has one "
        "dimension for each of the 78 components, so the encodings carry only the component and the degree."
    ),
    "best_graph_model": (
        "GCN with mean pooling. Sum and max pooling were within the noise, which is large with 130 positives."
    ),
}


def run_cora(node_model: type, config: dict) -> tuple[float, float]:
    cora = add_laplacian_eigenvector_pe(get_cora(), config["k"]) if "k" in config else get_cora()
    results = []
    for seed in range(10):
        torch.manual_seed(seed)
        split = generate_cora_split(cora, seed)
        model = node_model(cora.num_features, config["hidden_dim"], 7, config["num_layers"], config["dropout"])
        results.append(eval_node(train_node(model, cora, split, config), cora, split["test"]))
    return statistics.mean(results), statistics.pstdev(results)


def run_molhiv(node_model: type, config: dict) -> float:
    train, valid, test, evaluator, tasks = get_molhiv(config["batch_size"])
    shape = config["hidden_dim"], tasks, config["num_layers"], config["dropout"]
    model = GCN_Graph(node_model, *shape, POOLS[config["pool"]]).to(device)
    adam, best = torch.optim.Adam(model.parameters(), lr=config["lr"]), Checkpoint()
    for _ in range(config["epochs"]):
        train_graph(model, train, adam)
        best.offer(eval_graph(model, valid, evaluator), model)
    model.load_state_dict(best.weights)
    return eval_graph(model, test, evaluator)


def main() -> None:
    draw_toy()
    for name, config in CONFIGS.items():
        run = run_molhiv if name.startswith("graph") else run_cora
        print(f"{name:10}", run(GCN if "gcn" in name else MLP, config))
    if device.type == "cuda":
        print(f"peak memory: {torch.cuda.max_memory_allocated() / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
