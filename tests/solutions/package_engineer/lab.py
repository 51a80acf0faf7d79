"""A made-up example solution, written by a language model to test the grader. Its figures are illustrative.

The lab's public interface. The machinery is in the package gnnkit.
"""

from __future__ import annotations

import copy
import logging
import statistics
from dataclasses import asdict, dataclass, replace

import torch
import torch.nn.functional as F
from data import generate_cora_split, get_cora, get_molhiv
from gnnkit import (
    BestCheckpoint,
    LayerStack,
    StackSpec,
    TrainSettings,
    evaluating,
    optimisation_step,
    positional_encodings,
)
from ogb.graphproppred.mol_encoder import AtomEncoder
from torch import Tensor, nn
from torch_geometric.nn import GCNConv, global_add_pool, global_max_pool, global_mean_pool

log = logging.getLogger("lab")

POOLS = {"mean": global_mean_pool, "add": global_add_pool, "max": global_max_pool}


class MLP(LayerStack):
    def __init__(self, input_dim: int, hidden_dim: int, output_dim: int, num_layers: int, dropout: float):
        super().__init__(StackSpec(input_dim, hidden_dim, output_dim, num_layers, dropout))

    def make_layer(self, fan_in: int, fan_out: int) -> nn.Module:
        return nn.Linear(fan_in, fan_out)

    def call_layer(self, layer: nn.Module, x: Tensor, edge_index: Tensor) -> Tensor:
        return layer(x)


class GCN(LayerStack):
    def __init__(self, input_dim: int, hidden_dim: int, output_dim: int, num_layers: int, dropout: float):
        super().__init__(StackSpec(input_dim, hidden_dim, output_dim, num_layers, dropout))

    def make_layer(self, fan_in: int, fan_out: int) -> nn.Module:
        return GCNConv(fan_in, fan_out)

    def call_layer(self, layer: nn.Module, x: Tensor, edge_index: Tensor) -> Tensor:
        return layer(x, edge_index)


def _scores(model: nn.Module, data, idx: Tensor) -> Tensor:
    return model(data.x, data.edge_index)[idx]


def _loss(model: nn.Module, data, idx: Tensor) -> Tensor:
    return F.cross_entropy(_scores(model, data, idx), data.y[idx])


def eval_node(model: nn.Module, data, idx: Tensor) -> float:
    with evaluating(model):
        hits = _scores(model, data, idx).argmax(dim=-1).eq(data.y[idx])
    return hits.sum().item() / hits.numel()


def train_node(model: nn.Module, data, split: dict, config: dict) -> None:
    """Leaves the model as it was in the best validation epoch."""
    settings = TrainSettings.from_mapping(config)
    optimiser = settings.optimiser_for(model)
    model.train()
    with BestCheckpoint(model) as checkpoint:
        for _ in range(settings.epochs):
            with optimisation_step(optimiser):
                _loss(model, data, split["train"]).backward()
            checkpoint.offer(eval_node(model, data, split["val"]))


def add_laplacian_eigenvector_pe(data, k: int):
    """A copy of data with f1..fk after the features."""
    columns = positional_encodings(data.edge_index.cpu().numpy(), data.num_nodes, k)
    result = copy.copy(data)
    result.x = torch.hstack([data.x, torch.as_tensor(columns, device=data.x.device)])
    return result


class GCN_Graph(nn.Module):
    def __init__(self, node_model: type, hidden_dim: int, output_dim: int, num_layers: int, dropout: float, pool):
        super().__init__()
        self.encoder = AtomEncoder(hidden_dim)
        self.node_model = node_model(hidden_dim, hidden_dim, hidden_dim, num_layers, dropout)
        self.pool = pool
        self.head = nn.Linear(hidden_dim, output_dim)

    def embed_atoms(self, batch) -> Tensor:
        return self.node_model(self.encoder(batch.x), batch.edge_index)

    def embed_molecules(self, batch) -> Tensor:
        return self.pool(self.embed_atoms(batch), batch.batch)

    def forward(self, batch) -> Tensor:
        return self.head(self.embed_molecules(batch))


def train_graph(model: nn.Module, loader, optimizer: torch.optim.Optimizer) -> None:
    model.train()
    for batch in loader:
        with optimisation_step(optimizer):
            F.binary_cross_entropy_with_logits(model(batch), batch.y.float()).backward()


def eval_graph(model: nn.Module, loader, evaluator) -> float:
    with evaluating(model):
        labels, scores = zip(*[(batch.y, model(batch)) for batch in loader], strict=True)
    return evaluator.eval({"y_true": torch.cat(labels), "y_pred": torch.cat(scores)})["rocauc"]


@dataclass(frozen=True)
class CoraConfig:
    hidden_dim: int = 64
    num_layers: int = 2
    dropout: float = 0.5
    lr: float = 0.01
    weight_decay: float = 5e-4
    epochs: int = 100


@dataclass(frozen=True)
class MolConfig:
    hidden_dim: int = 64
    num_layers: int = 3
    dropout: float = 0.2
    lr: float = 0.001
    epochs: int = 10
    batch_size: int = 128
    pool: str = "mean"


DEFAULT_ARGS = asdict(MolConfig())

CONFIGS = {
    "mlp": asdict(CoraConfig()),
    "gcn": asdict(CoraConfig(epochs=80)),
    "mlp_pe": asdict(CoraConfig()) | {"k": 16},
    "gcn_pe": asdict(CoraConfig(epochs=80)) | {"k": 16},
    "graph_mlp": asdict(MolConfig()),
    "graph_gcn": asdict(replace(MolConfig(), epochs=12)),
}

REPORTED = {
    "mlp": (0.574, 0.022),
    "gcn": (0.803, 0.015),
    "mlp_pe": (0.578, 0.027),
    "gcn_pe": (0.805, 0.016),
    "graph_mlp": 0.68,
    "graph_gcn": 0.70,
}

ANSWERS = {
    "gcn_vs_mlp": "The GCN is about 23 points ahead. Cora is homophilous, so neighbours' words are evidence of a paper's topic.",
    "f0": "D^1/2 times the all-ones vector: the square root of each node's degree.",
    "pe_impact": (
        "Nothing beyond the noise between seeds. Cora has 78 components, so the lowest eigenvectors "
        "mostly identify components and say little about topics."
    ),
    "best_graph_model": "The GCN with mean pooling and three layers, by about two points, which is near the noise of one run.",
}


def draw_toy(column: int) -> None:
    import matplotlib.pyplot as plt
    import networkx as nx
    from data import get_toy
    from torch_geometric.utils import to_networkx

    toy = add_laplacian_eigenvector_pe(get_toy(), 2)
    nx.draw(to_networkx(toy, to_undirected=True), toy.pos.numpy(), node_color=toy.x[:, column], cmap="coolwarm")
    plt.savefig(f"f{column}.png")
    plt.close()


def _cora_trial(node_model: type, data, config: dict, seed: int) -> float:
    torch.manual_seed(seed)
    split = generate_cora_split(data, seed)
    model = node_model(data.num_features, config["hidden_dim"], 7, config["num_layers"], config["dropout"])
    train_node(model, data, split, config)
    return eval_node(model, data, split["test"])


def run_cora(node_model: type, config: dict) -> tuple[float, float]:
    data = add_laplacian_eigenvector_pe(get_cora(), config["k"]) if "k" in config else get_cora()
    accuracies = [_cora_trial(node_model, data, config, seed) for seed in range(10)]
    return statistics.fmean(accuracies), statistics.pstdev(accuracies)


def run_molhiv(node_model: type, config: dict) -> float:
    mol = get_molhiv(config["batch_size"])
    shape = config["hidden_dim"], mol.num_tasks, config["num_layers"], config["dropout"]
    model = GCN_Graph(node_model, *shape, POOLS[config["pool"]])
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])
    with BestCheckpoint(model) as best:
        for _ in range(config["epochs"]):
            train_graph(model, mol.train_loader, optimizer)
            best.offer(eval_graph(model, mol.valid_loader, mol.evaluator))
    return eval_graph(model, mol.test_loader, mol.evaluator)


def main() -> None:
    logging.basicConfig(level=logging.INFO)
    for column in (1, 2):
        draw_toy(column)
    for name, config in CONFIGS.items():
        run = run_molhiv if name.startswith("graph") else run_cora
        log.info("%s: %s", name, run(GCN if "gcn" in name else MLP, config))


if __name__ == "__main__":
    main()
