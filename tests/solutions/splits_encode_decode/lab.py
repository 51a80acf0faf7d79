# A made-up example solution: torch generators, encode and decode, dropout, and selection by validation loss.
import copy
import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from data import get_cora
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

PARTS = ("train", "val", "test")


def generator_for(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def named(*parts) -> dict:
    return dict(zip(PARTS, parts, strict=True))


def split_in_order(order: Tensor, y: Tensor, per_class: int, num_val: int, num_test: int) -> dict:
    onehot = F.one_hot(y[order])
    rank = (onehot.cumsum(0) * onehot).sum(1)  # 1 for the first node of its class, and so on
    first = rank <= per_class
    others = order[~first]
    return named(order[first], others[:num_val], others[num_val:][:num_test])


def fixed_split(y: Tensor, per_class: int, num_val: int, num_test: int) -> dict:
    return split_in_order(torch.arange(y.numel()), y, per_class, num_val, num_test)


def random_split(y: Tensor, per_class: int, num_val: int, num_test: int, seed: int) -> dict:
    order = torch.randperm(y.numel(), generator=generator_for(seed))
    return split_in_order(order, y, per_class, num_val, num_test)


def over_seeds(run, seeds) -> tuple[float, float]:
    scores = [float(run(seed)) for seed in seeds]
    mean = sum(scores) / len(scores)
    variance = sum((s - mean) ** 2 for s in scores) / max(len(scores) - 1, 1)
    return mean, math.sqrt(variance)


def transductive(data: Data, split: dict) -> dict:
    def view(index: Tensor) -> Data:
        graph = copy.copy(data)
        graph.y = torch.full_like(data.y, -1)
        graph.y[index] = data.y[index]
        return graph

    return {name: view(index) for name, index in split.items()}


def inductive(data: Data, split: dict) -> dict:
    def own_graph(index: Tensor) -> Data:
        lookup = torch.full((data.num_nodes,), -1)
        lookup[index] = torch.arange(index.numel())
        mapped = lookup[data.edge_index]
        return Data(x=data.x[index], edge_index=mapped[:, (mapped >= 0).all(0)], y=data.y[index])

    return {name: own_graph(index) for name, index in split.items()}


def partition(n: int, val: float, test: float, generator: torch.Generator) -> tuple:
    n_val, n_test = int(n * val), int(n * test)
    return torch.randperm(n, generator=generator).split([n - n_val - n_test, n_val, n_test])


def random_graph_split(batch: Tensor, shares, seed: int) -> dict:
    return named(*partition(batch.max().item() + 1, shares[1], shares[2], generator_for(seed)))


def scaffold_split(scaffolds: Tensor, shares) -> dict:
    """Sort the molecules by scaffold, and move each cut back to where its scaffold begins."""
    values, molecules = scaffolds.sort(stable=True)
    n = len(values)
    cuts = [min(int(n * share), n - 1) for share in (shares[0], shares[0] + shares[1])]
    cuts = [int(torch.searchsorted(values, values[cut])) for cut in cuts]
    return named(*molecules.tensor_split(cuts))


@dataclass
class PartMaker:
    """Knows the whole graph, so that no negative pair is an edge anywhere."""

    edge_index: Tensor
    num_nodes: int
    generator: torch.Generator

    def key(self, pairs: Tensor) -> Tensor:
        return pairs[0] * self.num_nodes + pairs[1]

    def once(self) -> Tensor:
        return self.edge_index[:, self.edge_index[0] < self.edge_index[1]]

    def negatives(self, nodes: Tensor, count: int) -> Tensor:
        pairs = torch.zeros(2, count, dtype=torch.long)
        bad = torch.ones(count, dtype=torch.bool)
        while bad.any():
            pairs[:, bad] = nodes[torch.randint(len(nodes), (2, int(bad.sum())), generator=self.generator)]
            bad = torch.isin(self.key(pairs), self.key(self.edge_index)) | (pairs[0] == pairs[1])
        return pairs

    def __call__(self, message: Tensor, positive: Tensor, nodes: Tensor) -> dict:
        return {
            "message": torch.cat([message, message.flip(0)], 1),
            "positive": positive,
            "negative": self.negatives(nodes, positive.size(1)),
        }


def link_split(edge_index, num_nodes, val, test, supervision, seed) -> dict:
    make = PartMaker(edge_index, num_nodes, generator_for(seed))
    edges, nodes = make.once(), torch.arange(num_nodes)
    e_train, e_val, e_test = (edges[:, i] for i in partition(edges.size(1), val, test, make.generator))
    e_sup, e_msg = e_train.tensor_split([int(supervision * e_train.size(1))], dim=1)
    return named(
        make(e_msg, e_sup, nodes),
        make(e_train, e_val, nodes),
        make(torch.cat([e_train, e_val], 1), e_test, nodes),
    )


def inductive_link_split(edge_index, num_nodes, val, test, supervision, seed) -> dict:
    make = PartMaker(edge_index, num_nodes, generator_for(seed))
    edges, parts = make.once(), []
    for nodes in partition(num_nodes, val, test, make.generator):
        own = edges[:, torch.isin(edges, nodes).all(0)]
        own = own[:, torch.randperm(own.size(1), generator=make.generator)]
        positive, message = own.tensor_split([int(supervision * own.size(1))], dim=1)
        parts.append({"nodes": nodes, **make(message, positive, nodes)})
    return named(*parts)


class LinkPredictor(nn.Module):
    def __init__(self, input_dim: int, hidden_dim: int, dropout: float = 0.3):
        super().__init__()
        self.conv_in = GCNConv(input_dim, hidden_dim)
        self.conv_out = GCNConv(hidden_dim, hidden_dim)
        self.dropout = dropout

    def encode(self, x: Tensor, edge_index: Tensor) -> Tensor:
        h = F.relu(self.conv_in(x, edge_index))
        h = F.dropout(h, self.dropout, training=self.training)
        return self.conv_out(h, edge_index)

    def decode(self, z: Tensor, pairs: Tensor) -> Tensor:
        source, target = z[pairs]
        return (source * target).sum(-1)

    def forward(self, x: Tensor, edge_index: Tensor, pairs: Tensor) -> Tensor:
        return self.decode(self.encode(x, edge_index), pairs)


@torch.no_grad()
def eval_link(model, x, part):
    """The ROC-AUC on one part."""
    model.eval()
    scores = model(x, part["message"], torch.cat([part["positive"], part["negative"]], dim=1))
    edges, others = scores.tensor_split([part["positive"].shape[1]])
    return ((edges[:, None] - others).sign().mean().item() + 1) / 2


def link_loss(model: LinkPredictor, x: Tensor, part: dict) -> Tensor:
    z = model.encode(x, part["message"])
    pos, neg = model.decode(z, part["positive"]), model.decode(z, part["negative"])
    pos_loss = F.binary_cross_entropy_with_logits(pos, torch.ones_like(pos))
    neg_loss = F.binary_cross_entropy_with_logits(neg, torch.zeros_like(neg))
    return (pos_loss + neg_loss) / 2


def train_link(model: LinkPredictor, x: Tensor, train: dict, val: dict, config: dict) -> LinkPredictor:
    optimizer = torch.optim.AdamW(model.parameters(), lr=config["lr"])
    lowest, checkpoint = math.inf, None
    for _ in range(config["epochs"]):
        model.train()
        optimizer.zero_grad(set_to_none=True)
        link_loss(model, x, train).backward()
        optimizer.step()

        model.eval()
        with torch.no_grad():
            val_loss = link_loss(model, x, val).item()
        if val_loss < lowest:
            lowest, checkpoint = val_loss, copy.deepcopy(model.state_dict())
    model.load_state_dict(checkpoint)
    return model


CONFIGS = {"link": {"hidden_dim": 96, "lr": 0.01, "epochs": 60}}

ANSWERS = {
    "settings": "The transductive encoder aggregates over the full neighbourhood, unlabelled nodes too, "
    "while the inductive one gets three sparse fragments with different degrees, and so does worse. Each is "
    "honest when it matches deployment: one fixed graph with missing labels, or wholly new graphs.",
    "scaffold": "A random split rewards memorising cores that occur on both sides. The scaffold split holds "
    "whole cores out, so only features that generalise help. I would trust it for drug discovery, where the "
    "interesting candidates look unlike the known ones.",
    "leak": "The encoder would copy each end into the other's embedding, and the decoder would get a high "
    "dot product for free. Training has to pose the same task as the test: score an edge that the encoder "
    "has not seen.",
}


def run_cora(seed: int) -> float:
    torch.manual_seed(seed)
    data, config = get_cora(), CONFIGS["link"]
    split = link_split(data.edge_index, data.num_nodes, 0.1, 0.2, 0.3, seed)
    model = LinkPredictor(data.num_features, config["hidden_dim"])
    train_link(model, data.x, split["train"], split["val"], config)
    return eval_link(model, data.x, split["test"])


if __name__ == "__main__":
    print(over_seeds(run_cora, range(5)))
