# A made-up example solution: PyG's transforms and utilities wherever they do the job.
import copy

import torch
import torch.nn.functional as F
import torch_geometric.transforms as T
from data import get_cora
from torch import nn
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv
from torch_geometric.utils import index_to_mask, negative_sampling, subgraph, to_undirected

PARTS = ("train", "val", "test")


def fixed_split(y, per_class, num_val, num_test):
    # one draw, frozen for good
    return random_split(y, per_class, num_val, num_test, seed=12345)


def random_split(y, per_class, num_val, num_test, seed):
    seed_everything(seed)
    transform = T.RandomNodeSplit("random", num_train_per_class=per_class, num_val=num_val, num_test=num_test)
    out = transform(Data(y=y, num_nodes=y.size(0)))
    return {"train": out.train_mask, "val": out.val_mask, "test": out.test_mask}


def over_seeds(run, seeds):
    results = torch.tensor([float(run(seed)) for seed in seeds], dtype=torch.float64)
    return results.mean().item(), results.std().item()


def transductive(data, split):
    graphs = {}
    for name in PARTS:
        mask = index_to_mask(split[name], size=data.num_nodes)
        graph = data.clone()
        graph.y[~mask] = -1
        graphs[name] = graph
    return graphs


def inductive(data, split):
    graphs = {}
    for name in PARTS:
        idx = split[name]
        edges, _ = subgraph(idx, data.edge_index, relabel_nodes=True, num_nodes=data.num_nodes)
        graphs[name] = Data(x=data.x[idx], edge_index=edges, y=data.y[idx])
    return graphs


def split_items(count, val, test):
    """Three index tensors that cover range(count). RandomNodeSplit does not care what the nodes are."""
    out = T.RandomNodeSplit("train_rest", num_val=float(val), num_test=float(test), key=None)(
        Data(num_nodes=count)
    )
    return {name: out[f"{name}_mask"].nonzero().view(-1) for name in PARTS}


def random_graph_split(batch, shares, seed):
    seed_everything(seed)
    num_graphs = int(batch.max()) + 1
    return split_items(num_graphs, shares[1], shares[2])


def scaffold_split(scaffolds, shares):
    _, group, counts = scaffolds.unique(return_inverse=True, return_counts=True)
    order = counts.argsort(descending=True, stable=True)
    filled = counts[order].cumsum(0) / counts.sum()
    part = torch.empty_like(order)
    part[order] = (filled > shares[0]).long() + (filled > shares[0] + shares[1]).long()
    return {name: (part[group] == i).nonzero().view(-1) for i, name in enumerate(PARTS)}


def as_part(graph):
    return {
        "message": graph.edge_index,
        "positive": graph.pos_edge_label_index,
        "negative": graph.neg_edge_label_index,
    }


def link_split(edge_index, num_nodes, val, test, supervision, seed):
    seed_everything(seed)  # negative_sampling uses Python's random, so torch's seed is not enough
    splitter = T.RandomLinkSplit(
        num_val=val,
        num_test=test,
        is_undirected=True,
        split_labels=True,
        disjoint_train_ratio=supervision,
    )
    train_data, val_data, test_data = splitter(Data(edge_index=edge_index, num_nodes=num_nodes))
    return {"train": as_part(train_data), "val": as_part(val_data), "test": as_part(test_data)}


def inductive_link_split(edge_index, num_nodes, val, test, supervision, seed):
    seed_everything(seed)
    parts = {}
    for name, nodes in split_items(num_nodes, val, test).items():
        local, _ = subgraph(nodes, edge_index, relabel_nodes=True, num_nodes=num_nodes)
        once = local[:, local[0] < local[1]]
        once = once[:, torch.randperm(once.size(1))]
        k = round(supervision * once.size(1))
        negative = negative_sampling(local, num_nodes=len(nodes), num_neg_samples=k).long()
        parts[name] = {
            "nodes": nodes,
            "message": to_undirected(nodes[once[:, k:]], num_nodes=num_nodes),
            "positive": nodes[once[:, :k]],
            "negative": nodes[negative],
        }
    return parts


class LinkPredictor(nn.Module):
    def __init__(self, input_dim, hidden_dim):
        super().__init__()
        self.conv1 = GCNConv(input_dim, hidden_dim)
        self.conv2 = GCNConv(hidden_dim, hidden_dim)

    def forward(self, x, edge_index, pairs):
        z = self.conv1(x, edge_index).relu()
        z = self.conv2(z, edge_index)
        return (z[pairs[0]] * z[pairs[1]]).sum(dim=-1)


@torch.no_grad()
def eval_link(model, x, part):
    """The ROC-AUC on one part."""
    model.eval()
    scores = model(x, part["message"], torch.cat([part["positive"], part["negative"]], dim=1))
    edges, others = scores.tensor_split([part["positive"].shape[1]])
    return ((edges[:, None] - others).sign().mean().item() + 1) / 2


def train_link(model, x, train, val, config):
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])
    edge_label_index = torch.cat([train["positive"], train["negative"]], dim=-1)
    edge_label = torch.cat([torch.ones(train["positive"].size(1)), torch.zeros(train["negative"].size(1))])
    best_auc, best_state = -1.0, None
    for _ in range(config["epochs"]):
        model.train()
        optimizer.zero_grad()
        out = model(x, train["message"], edge_label_index)
        F.binary_cross_entropy_with_logits(out, edge_label).backward()
        optimizer.step()
        auc = eval_link(model, x, val)
        if auc > best_auc:
            best_auc, best_state = auc, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_state)
    return model


CONFIGS = {"link": {"hidden_dim": 64, "lr": 0.01, "epochs": 100}}

ANSWERS = {
    "settings": "subgraph() throws away every edge that leaves a part, and 140 training papers hardly cite "
    "each other, so the inductive GCN is nearly an MLP and scores lower. Transductive is honest if the nodes "
    "to label are already in the graph when we train; inductive if the model will meet a new graph.",
    "scaffold": "Molecules with one scaffold behave alike, and a random split puts such near twins in train "
    "and test. The scaffold split asks about unseen ring systems, which is harder. A drug search looks for "
    "new chemistry, so I would trust the scaffold split.",
    "leak": "If the edge passes messages, its two ends are mixed into each other's embeddings, and the model "
    "learns to spot edges that it was given. Test edges are never given, so that skill is of no use there. "
    "This is what disjoint_train_ratio prevents.",
}


def run_cora(seed):
    seed_everything(seed)
    data, config = get_cora(), CONFIGS["link"]
    split = link_split(data.edge_index, data.num_nodes, 0.1, 0.2, 0.3, seed)
    model = LinkPredictor(data.num_features, config["hidden_dim"])
    return eval_link(train_link(model, data.x, split["train"], split["val"], config), data.x, split["test"])


if __name__ == "__main__":
    print(over_seeds(run_cora, range(5)))
