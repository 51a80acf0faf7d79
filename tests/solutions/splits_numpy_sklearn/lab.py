# A made-up example solution: NumPy, SciPy and scikit-learn, with boolean masks throughout.
from copy import deepcopy

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from data import get_cora
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

PARTS = ("train", "val", "test")


def _long(array):
    return torch.from_numpy(np.ascontiguousarray(array, dtype=np.int64))


def _mask(indices, n):
    mask = np.zeros(n, dtype=bool)
    mask[np.asarray(indices)] = True
    return mask


def _masks(n, *indices):
    return {name: torch.from_numpy(_mask(idx, n)) for name, idx in zip(PARTS, indices, strict=True)}


def fixed_split(y, per_class, num_val, num_test):
    """Like Planetoid: validation from the front and the test from the back."""
    labels = y.numpy()
    train = np.concatenate([np.flatnonzero(labels == c)[:per_class] for c in np.unique(labels)])
    free = np.flatnonzero(~_mask(train, len(labels)))
    return _masks(len(labels), train, free[:num_val], free[len(free) - num_test :])


def random_split(y, per_class, num_val, num_test, seed):
    labels, rng = y.numpy(), np.random.default_rng(seed)
    members = [np.flatnonzero(labels == c) for c in np.unique(labels)]
    train = np.concatenate([rng.choice(m, per_class, replace=False) for m in members])
    pool = np.setdiff1d(np.arange(len(labels)), train)
    val, test = train_test_split(pool, train_size=num_val, test_size=num_test, random_state=seed)
    return _masks(len(labels), train, val, test)


def over_seeds(run, seeds):
    values = np.array([run(s) for s in seeds], dtype=float)
    return values.mean(), values.std(ddof=1)


def transductive(data, split):
    views = {}
    for name in PARTS:
        known = _mask(split[name], data.num_nodes)
        labels = np.where(known, data.y.numpy(), -1)
        views[name] = Data(x=data.x.clone(), edge_index=data.edge_index.clone(), y=_long(labels))
    return views


def inductive(data, split):
    edges, graphs = data.edge_index.numpy(), {}
    for name in PARTS:
        keep = _mask(split[name], data.num_nodes)
        new_index = np.cumsum(keep) - 1
        inner = edges[:, keep[edges].all(axis=0)]
        rows = torch.from_numpy(keep)
        graphs[name] = Data(x=data.x[rows], edge_index=_long(new_index[inner]), y=data.y[rows])
    return graphs


def _three_way(n, val, test, seed):
    """Three masks over n things."""
    n_val, n_test = round(val * n), round(test * n)
    rest, test_idx = train_test_split(np.arange(n), test_size=n_test, random_state=seed)
    train_idx, val_idx = train_test_split(rest, test_size=n_val, random_state=seed)
    return _mask(train_idx, n), _mask(val_idx, n), _mask(test_idx, n)


def random_graph_split(batch, shares, seed):
    masks = _three_way(len(np.unique(batch.numpy())), shares[1], shares[2], seed)
    return {name: _long(np.flatnonzero(m)) for name, m in zip(PARTS, masks, strict=True)}


def scaffold_split(scaffolds, shares):
    # GroupShuffleSplit counts groups, not molecules, so this is by hand
    groups = scaffolds.numpy()
    ids, sizes = np.unique(groups, return_counts=True)
    order = np.random.default_rng(0).permutation(len(ids))
    cuts = np.searchsorted(np.cumsum(sizes[order]), np.cumsum(shares)[:2] * len(groups), side="right")
    chunks = np.split(ids[order], cuts)
    return {name: _long(np.flatnonzero(np.isin(groups, c))) for name, c in zip(PARTS, chunks, strict=True)}


def _adjacency(edge_index, n):
    row, col = edge_index.numpy()
    return sp.csr_matrix((np.ones(len(row), dtype=bool), (row, col)), shape=(n, n))


def _upper(adj):
    return np.vstack(sp.triu(adj, k=1).nonzero())


def _negatives(adj, nodes, count, rng):
    pairs = np.empty((2, 0), dtype=np.int64)
    while pairs.shape[1] < count:
        u, v = rng.choice(nodes, size=(2, 2 * count))
        ok = (u != v) & ~np.asarray(adj[u, v]).ravel()
        pairs = np.hstack([pairs, np.vstack([u, v])[:, ok]])
    return pairs[:, :count]


def _part(adj, edges, passes, asked, nodes, rng):
    message = edges[:, passes]
    return {
        "message": _long(np.hstack([message, message[::-1]])),
        "positive": _long(edges[:, asked]),
        "negative": _long(_negatives(adj, nodes, int(asked.sum()), rng)),
    }


def _some_of(mask, share, rng):
    candidates = np.flatnonzero(mask)
    return _mask(rng.choice(candidates, round(share * len(candidates)), replace=False), len(mask))


def link_split(edge_index, num_nodes, val, test, supervision, seed):
    rng, nodes = np.random.default_rng(seed), np.arange(num_nodes)
    adj = _adjacency(edge_index, num_nodes)
    edges = _upper(adj)
    is_train, is_val, is_test = _three_way(edges.shape[1], val, test, seed)
    is_sup = _some_of(is_train, supervision, rng)
    return {
        "train": _part(adj, edges, is_train & ~is_sup, is_sup, nodes, rng),
        "val": _part(adj, edges, is_train, is_val, nodes, rng),
        "test": _part(adj, edges, is_train | is_val, is_test, nodes, rng),
    }


def inductive_link_split(edge_index, num_nodes, val, test, supervision, seed):
    rng = np.random.default_rng(seed)
    adj = _adjacency(edge_index, num_nodes)
    edges, parts = _upper(adj), {}
    for name, member in zip(PARTS, _three_way(num_nodes, val, test, seed), strict=True):
        within = member[edges[0]] & member[edges[1]]
        is_sup = _some_of(within, supervision, rng)
        parts[name] = _part(adj, edges, within & ~is_sup, is_sup, np.flatnonzero(member), rng)
        parts[name]["nodes"] = _long(np.flatnonzero(member))
    return parts


class LinkPredictor(nn.Module):
    def __init__(self, input_dim, hidden_dim):
        super().__init__()
        self.layers = nn.ModuleList([GCNConv(input_dim, hidden_dim), GCNConv(hidden_dim, hidden_dim)])

    def forward(self, x, edge_index, pairs):
        for i, layer in enumerate(self.layers):
            x = layer(x, edge_index)
            if i < len(self.layers) - 1:
                x = F.relu(x)
        return torch.einsum("pd,pd->p", x[pairs[0]], x[pairs[1]])


def _examples(part):
    pairs = torch.hstack([part["positive"], part["negative"]])
    truth = np.repeat([1, 0], [part["positive"].shape[1], part["negative"].shape[1]])
    return pairs, truth


@torch.no_grad()
def eval_link(model, x, part):
    model.eval()
    pairs, truth = _examples(part)
    return roc_auc_score(truth, model(x, part["message"], pairs).numpy())


def train_link(model, x, train, val, config):
    opt = torch.optim.Adam(model.parameters(), lr=config["lr"], weight_decay=1e-5)
    pairs, truth = _examples(train)
    target = torch.tensor(truth, dtype=torch.float32)
    best, best_auc = model, -np.inf
    for _ in range(config["epochs"]):
        model.train()
        opt.zero_grad()
        F.binary_cross_entropy_with_logits(model(x, train["message"], pairs), target).backward()
        opt.step()
        auc = eval_link(model, x, val)
        if auc > best_auc:
            best, best_auc = deepcopy(model), auc
    return best


CONFIGS = {"link": {"hidden_dim": 64, "lr": 0.005, "epochs": 100}}

ANSWERS = {
    "settings": "An edge survives the inductive split only if both ends are in one part, so the GCN loses "
    "most of the homophily that it lives on. Report the transductive figure if the unlabelled nodes are "
    "known at training time, and the inductive figure if the model is deployed on unseen nodes or graphs.",
    "scaffold": "Molecules are not independent samples: they come in series around a scaffold. A random "
    "split measures interpolation within a series, and a grouped split measures extrapolation under a "
    "distribution shift. Screening for new drugs is extrapolation, so I trust the scaffold split.",
    "leak": "It is target leakage: the label is an entry of the adjacency matrix, which is a feature. "
    "Training positives would all be adjacent and test positives never, so the model would fit a shortcut "
    "that does not carry over.",
}


def run_cora(seed):
    torch.manual_seed(seed)
    data, config = get_cora(), CONFIGS["link"]
    split = link_split(data.edge_index, data.num_nodes, 0.1, 0.2, 0.3, seed)
    model = LinkPredictor(data.num_features, config["hidden_dim"])
    model = train_link(model, data.x, split["train"], split["val"], config)
    return eval_link(model, data.x, split["test"])


if __name__ == "__main__":
    print(over_seeds(run_cora, range(5)))
