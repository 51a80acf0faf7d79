"""A made-up submission that splits the two directions of an edge as if they were two edges."""

import copy

import torch
import torch.nn.functional as F
from data import get_cora
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

PARTS = ("train", "val", "test")

# Part 1: fixed and random splits


def split_in_order(order, y, per_class, num_val, num_test):
    """The split that takes the nodes in this order."""
    train = torch.cat([order[y[order] == label][:per_class] for label in y.unique()])
    rest = order[~torch.isin(order, train)]
    return {"train": train, "val": rest[:num_val], "test": rest[num_val : num_val + num_test]}


def fixed_split(y, per_class, num_val, num_test):
    return split_in_order(torch.arange(len(y)), y, per_class, num_val, num_test)


def random_split(y, per_class, num_val, num_test, seed):
    order = torch.randperm(len(y), generator=torch.Generator().manual_seed(seed))
    return split_in_order(order, y, per_class, num_val, num_test)


def over_seeds(run, seeds):
    """The mean and the standard deviation of run(seed)."""
    scores = torch.tensor([run(seed) for seed in seeds], dtype=torch.float64)
    return scores.mean().item(), scores.std().item()


# Part 2: node classification


def transductive(data, split):
    """For each part, the whole graph with only that part's labels."""
    views = {}
    for part, nodes in split.items():
        y = torch.full_like(data.y, -1)
        y[nodes] = data.y[nodes]
        views[part] = Data(x=data.x, edge_index=data.edge_index, y=y)
    return views


def inductive(data, split):
    """For each part, a graph of its own nodes."""
    graphs = {}
    for part, nodes in split.items():
        row = torch.full((data.num_nodes,), -1)
        row[nodes] = torch.arange(len(nodes))
        edges = row[data.edge_index]
        edges = edges[:, (edges >= 0).all(dim=0)]
        graphs[part] = Data(x=data.x[nodes], edge_index=edges, y=data.y[nodes])
    return graphs


# Part 3: graph classification


def random_graph_split(batch, shares, seed):
    count = int(batch.max()) + 1
    shuffled = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
    cuts = [round(shares[0] * count), round((shares[0] + shares[1]) * count)]
    return dict(zip(PARTS, shuffled.tensor_split(cuts), strict=True))


def scaffold_split(scaffolds, shares):
    # The large scaffolds go first, so that the test has the rare ones.
    _, group, sizes = scaffolds.unique(return_inverse=True, return_counts=True)
    largest_first = sizes.argsort(descending=True, stable=True)
    filled = torch.empty(len(sizes))
    filled[largest_first] = sizes[largest_first].cumsum(0) / len(scaffolds)
    place = torch.bucketize(filled, torch.tensor([shares[0], shares[0] + shares[1]]))[group]
    return {part: (place == number).nonzero().ravel() for number, part in enumerate(PARTS)}


# Part 4: splitting edges


def link_part(message, positive, nodes, edge_index, generator):
    """One part, from undirected edges that are each listed once."""
    taken, negative = set(map(tuple, edge_index.T.tolist())), []
    while len(negative) < positive.shape[1]:
        u, v = nodes[torch.randint(len(nodes), (2,), generator=generator)].tolist()
        if u != v and (u, v) not in taken:
            taken |= {(u, v), (v, u)}
            negative.append((u, v))
    both_ways = torch.cat([message, message.flip(0)], dim=1)
    return {"message": both_ways, "positive": positive, "negative": torch.tensor(negative).reshape(-1, 2).T}


def link_split(edge_index, num_nodes, val, test, supervision, seed):
    generator = torch.Generator().manual_seed(seed)
    edges = edge_index[:, torch.randperm(edge_index.shape[1], generator=generator)]
    # In this order, each part passes messages over all that comes before its own edges.
    total = edges.shape[1]
    training = total - round(val * total) - round(test * total)
    cuts = [training - round(supervision * training), training, training + round(val * total), total]
    everyone = torch.arange(num_nodes)
    return {
        part: link_part(edges[:, :start], edges[:, start:end], everyone, edge_index, generator)
        for part, start, end in zip(PARTS, cuts, cuts[1:], strict=False)
    }


def inductive_link_split(edge_index, num_nodes, val, test, supervision, seed):
    generator = torch.Generator().manual_seed(seed)
    borders = [round((1 - val - test) * num_nodes), round((1 - test) * num_nodes)]
    groups, parts = torch.randperm(num_nodes, generator=generator).tensor_split(borders), {}
    for part, nodes in zip(PARTS, groups, strict=True):
        inside = edge_index[:, torch.isin(edge_index, nodes).all(dim=0) & (edge_index[0] < edge_index[1])]
        inside = inside[:, torch.randperm(inside.shape[1], generator=generator)]
        asked = round(supervision * inside.shape[1])
        parts[part] = link_part(inside[:, asked:], inside[:, :asked], nodes, edge_index, generator)
        parts[part]["nodes"] = nodes
    return parts


# Part 5: a link predictor


class LinkPredictor(nn.Module):
    def __init__(self, input_dim, hidden_dim):
        super().__init__()
        self.first, self.second = GCNConv(input_dim, hidden_dim), GCNConv(hidden_dim, hidden_dim)

    def forward(self, x, edge_index, pairs):
        """A raw score for each pair."""
        z = self.second(F.relu(self.first(x, edge_index)), edge_index)
        return (z[pairs[0]] * z[pairs[1]]).sum(dim=1)


@torch.no_grad()
def eval_link(model, x, part):
    """The ROC-AUC on one part."""
    model.eval()
    scores = model(x, part["message"], torch.cat([part["positive"], part["negative"]], dim=1))
    edges, others = scores.tensor_split([part["positive"].shape[1]])
    return ((edges[:, None] - others).sign().mean().item() + 1) / 2


def train_link(model, x, train, val, config):
    """Leave the model as it was in the best validation epoch."""
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])
    pairs = torch.cat([train["positive"], train["negative"]], dim=1)
    labels = (torch.arange(pairs.shape[1]) < train["positive"].shape[1]).float()
    best_area, best_state = -1.0, None
    for _ in range(config["epochs"]):
        model.train()
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(model(x, train["message"], pairs), labels).backward()
        optimizer.step()
        if (area := eval_link(model, x, val)) > best_area:
            best_area, best_state = area, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_state)
    return model


CONFIGS = {"link": {"hidden_dim": 64, "lr": 0.01, "epochs": 100}}

ANSWERS = {
    "settings": "Cutting the edges between the parts leaves most nodes few neighbours, "
    "so the inductive score is "
    "lower. The transductive one is honest for the rest of a known graph, the inductive one for a new graph.",
    "scaffold": "At random, close relatives of the test molecules are in training, "
    "and they share their activity. "
    "A new drug is likely to have a new scaffold, so that split is the one to trust.",
    "leak": "The two ends of a message edge mix their features, "
    "so the model learns to look the edge up. A link "
    "that is really missing passes no message, and the score would say nothing about finding it.",
}


def run_cora(seed):
    """The test ROC-AUC of one seed."""
    torch.manual_seed(seed)
    data, config = get_cora(), CONFIGS["link"]
    split = link_split(data.edge_index, data.num_nodes, 0.1, 0.2, 0.3, seed)
    model = LinkPredictor(data.num_features, config["hidden_dim"])
    model = train_link(model, data.x, split["train"], split["val"], config) or model
    return eval_link(model, data.x, split["test"])


if __name__ == "__main__":
    print(over_seeds(run_cora, range(5)))
