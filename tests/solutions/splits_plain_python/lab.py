# A made-up example solution: lists, sets and the random module, with tensors only at the very end.
import random
import statistics
from collections import Counter, defaultdict

import torch
from data import get_cora
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

PARTS = ("train", "val", "test")


def to_tensor(numbers):
    return torch.tensor(list(numbers), dtype=torch.long)


def to_edges(pairs):
    return torch.tensor([[u for u, _ in pairs], [v for _, v in pairs]], dtype=torch.long)


def to_pairs(edge_index):
    return [(u, v) for u, v in edge_index.t().tolist()]


def split_in_order(order, y, per_class, num_val, num_test, rng=None):
    labels = y.tolist()
    taken = Counter()
    train, rest = [], []
    for node in order:
        if taken[labels[node]] < per_class:
            taken[labels[node]] += 1
            train.append(node)
        else:
            rest.append(node)
    if rng is not None:
        rng.shuffle(rest)  # or the front of the rest would favour the classes that filled up first
    return {
        "train": to_tensor(train),
        "val": to_tensor(rest[:num_val]),
        "test": to_tensor(rest[num_val : num_val + num_test]),
    }


def fixed_split(y, per_class, num_val, num_test):
    return split_in_order(range(len(y)), y, per_class, num_val, num_test)


def random_split(y, per_class, num_val, num_test, seed):
    rng = random.Random(seed)
    order = rng.sample(range(len(y)), len(y))
    return split_in_order(order, y, per_class, num_val, num_test, rng)


def over_seeds(run, seeds):
    scores = []
    for seed in seeds:
        scores.append(float(run(seed)))
    return statistics.mean(scores), statistics.pstdev(scores)


def transductive(data, split):
    result = {}
    for name, members in split.items():
        visible = set(members.tolist())
        labels = [label if node in visible else -1 for node, label in enumerate(data.y.tolist())]
        result[name] = Data(x=data.x, edge_index=data.edge_index, y=to_tensor(labels))
    return result


def inductive(data, split):
    result = {}
    for name, members in split.items():
        nodes = sorted(members.tolist())
        new_id = {old: new for new, old in enumerate(nodes)}
        kept = []
        for u, v in to_pairs(data.edge_index):
            if u in new_id and v in new_id:
                kept.append((new_id[u], new_id[v]))
        result[name] = Data(x=data.x[nodes], edge_index=to_edges(kept), y=data.y[nodes])
    return result


def cut_in_three(items, val, test, rng):
    items = list(items)
    rng.shuffle(items)
    a = round(val * len(items))
    b = a + round(test * len(items))
    return {"train": items[b:], "val": items[:a], "test": items[a:b]}


def random_graph_split(batch, shares, seed):
    graphs = sorted(set(batch.tolist()))
    pieces = cut_in_three(graphs, shares[1], shares[2], random.Random(seed))
    return {name: to_tensor(piece) for name, piece in pieces.items()}


def scaffold_split(scaffolds, shares):
    families = defaultdict(list)
    for molecule, scaffold in enumerate(scaffolds.tolist()):
        families[scaffold].append(molecule)
    room = {name: share * len(scaffolds) for name, share in zip(PARTS, shares, strict=True)}
    chosen = {name: [] for name in PARTS}
    # the biggest families first, each to the part with the most room left
    for family in sorted(families.values(), key=len, reverse=True):
        emptiest = max(PARTS, key=room.get)
        chosen[emptiest].extend(family)
        room[emptiest] -= len(family)
    return {name: to_tensor(sorted(chosen[name])) for name in PARTS}


def undirected_edges(edge_index):
    return sorted({(min(u, v), max(u, v)) for u, v in to_pairs(edge_index)})


def draw_negatives(count, nodes, real_edges, rng):
    forbidden = set(real_edges)
    found = []
    while len(found) < count:
        u, v = sorted((rng.choice(nodes), rng.choice(nodes)))
        if u == v or (u, v) in forbidden:
            continue
        forbidden.add((u, v))
        found.append((u, v))
    return found


def link_part(message, positive, nodes, real_edges, rng):
    return {
        "message": to_edges(message + [(v, u) for u, v in message]),
        "positive": to_edges(positive),
        "negative": to_edges(draw_negatives(len(positive), nodes, real_edges, rng)),
    }


def link_split(edge_index, num_nodes, val, test, supervision, seed):
    rng = random.Random(seed)
    edges = undirected_edges(edge_index)
    everyone = list(range(num_nodes))
    pieces = cut_in_three(edges, val, test, rng)
    k = round(supervision * len(pieces["train"]))
    asked, shown = pieces["train"][:k], pieces["train"][k:]
    return {
        "train": link_part(shown, asked, everyone, edges, rng),
        "val": link_part(shown + asked, pieces["val"], everyone, edges, rng),
        "test": link_part(shown + asked + pieces["val"], pieces["test"], everyone, edges, rng),
    }


def inductive_link_split(edge_index, num_nodes, val, test, supervision, seed):
    rng = random.Random(seed)
    edges = undirected_edges(edge_index)
    result = {}
    for name, nodes in cut_in_three(range(num_nodes), val, test, rng).items():
        inside = set(nodes)
        own = [(u, v) for u, v in edges if u in inside and v in inside]
        rng.shuffle(own)
        k = round(supervision * len(own))
        result[name] = link_part(own[k:], own[:k], nodes, edges, rng)
        result[name]["nodes"] = to_tensor(nodes)
    return result


class LinkPredictor(nn.Module):
    def __init__(self, input_dim, hidden_dim):
        super().__init__()
        self.first = GCNConv(input_dim, hidden_dim)
        self.second = GCNConv(hidden_dim, hidden_dim)

    def forward(self, x, edge_index, pairs):
        hidden = torch.relu(self.first(x, edge_index))
        embedding = self.second(hidden, edge_index)
        left, right = pairs
        return torch.sum(embedding[left] * embedding[right], 1)


@torch.no_grad()
def eval_link(model, x, part):
    """The ROC-AUC on one part."""
    model.eval()
    scores = model(x, part["message"], torch.cat([part["positive"], part["negative"]], dim=1))
    edges, others = scores.tensor_split([part["positive"].shape[1]])
    return ((edges[:, None] - others).sign().mean().item() + 1) / 2


def train_link(model, x, train, val, config):
    yes, no = to_pairs(train["positive"]), to_pairs(train["negative"])
    pairs = to_edges(yes + no)
    targets = torch.tensor([1.0] * len(yes) + [0.0] * len(no))
    criterion = nn.BCEWithLogitsLoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])
    history = []
    for _ in range(config["epochs"]):
        model.train()
        loss = criterion(model(x, train["message"], pairs), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        history.append(eval_link(model, x, val))
        if history[-1] == max(history):
            saved = {key: value.clone() for key, value in model.state_dict().items()}
    model.load_state_dict(saved)


CONFIGS = {"link": {"hidden_dim": 64, "lr": 0.01, "epochs": 80}}

ANSWERS = {
    "settings": "In the transductive setting a test paper gets messages from all its neighbours, and "
    "training sees the words of every paper. In the inductive one most edges are cut, so accuracy falls. "
    "The first is fair for filling in labels on one known graph, the second for graphs that arrive later.",
    "scaffold": "With a random split the classifier can remember which families are active, because the same "
    "families come up in the test. With scaffolds kept apart it cannot. New drugs come from new families, "
    "so I believe the lower scaffold number.",
    "leak": "The answer would be part of the question. The model would learn to check whether the pair is "
    "already joined, but the edges we really want to predict are missing from the input.",
}


def run_cora(seed):
    torch.manual_seed(seed)
    cora = get_cora()
    split = link_split(cora.edge_index, cora.num_nodes, 0.1, 0.2, 0.3, seed)
    model = LinkPredictor(cora.num_features, CONFIGS["link"]["hidden_dim"])
    train_link(model, cora.x, split["train"], split["val"], CONFIGS["link"])
    return eval_link(model, cora.x, split["test"])


if __name__ == "__main__":
    print(over_seeds(run_cora, range(5)))
