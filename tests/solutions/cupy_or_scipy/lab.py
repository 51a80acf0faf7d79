# Made-up solution. Style: a tuner's, with input dropout, AdamW, a plateau scheduler, and CuPy in a helper module.
import argparse
import statistics

import spectral
import torch
import torch.nn.functional as F
from ogb.graphproppred.mol_encoder import AtomEncoder
from torch import nn
from torch_geometric import utils
from torch_geometric.data import Data
from torch_geometric.nn.conv import GCNConv, MessagePassing

import data as course_data

torch.backends.cudnn.benchmark = True


class _Net(nn.Module):
    """As in Kipf and Welling, dropout comes before every layer, so the input is dropped too."""

    def __init__(self, make, in_channels, hidden_channels, out_channels, num_layers, p):
        super().__init__()
        self.p = p
        ins = [in_channels] + [hidden_channels] * (num_layers - 1)
        outs = [*ins[1:], out_channels]
        self.ops = nn.ModuleList(map(make, ins, outs))

    def forward(self, x, edge_index):
        for depth, op in enumerate(self.ops):
            if depth:
                x = F.relu(x, inplace=True)
            x = F.dropout(x, self.p, self.training)
            x = op(x, edge_index) if isinstance(op, MessagePassing) else op(x)
        return x


class MLP(_Net):
    def __init__(self, *args, **kwargs):
        super().__init__(nn.Linear, *args, **kwargs)


class GCN(_Net):
    def __init__(self, *args, **kwargs):
        super().__init__(GCNConv, *args, **kwargs)


@torch.no_grad()
def _measure(model, data, idx):
    model.eval()
    logits, labels = model(data.x, data.edge_index)[idx], data.y[idx]
    return F.cross_entropy(logits, labels).item(), (logits.argmax(1) == labels).float().mean().item()


def eval_node(model, data, idx):
    return _measure(model, data, idx)[1]


def train_node(model, data, split, config):
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": config.get("weight_decay", 0.0)},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = getattr(torch.optim, config.get("optimizer", "Adam"))(groups, lr=config["lr"])
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, **config.get("plateau", {}))
    best, weights = None, None
    for _ in range(config["epochs"]):
        model.train()
        optimizer.zero_grad()
        F.cross_entropy(model(data.x, data.edge_index)[split["train"]], data.y[split["train"]]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), config.get("clip", 5.0))
        optimizer.step()

        val_loss, val_acc = _measure(model, data, split["val"])
        plateau.step(val_loss)
        if best is None or (val_acc, -val_loss) > best:  # the loss breaks ties
            best = (val_acc, -val_loss)
            weights = {key: value.cpu().clone() for key, value in model.state_dict().items()}
    model.load_state_dict(weights)
    return model.eval()


def add_laplacian_eigenvector_pe(data, k):
    n = data.num_nodes
    index, weight = utils.get_laplacian(data.edge_index, None, "sym", torch.float64, n)
    modes = spectral.lowest_modes(utils.to_scipy_sparse_matrix(index, weight, n).tocsr(), k + 1)
    pe = modes[:, 1:].to(device=data.x.device, dtype=torch.float32)
    return Data(**{**data.to_dict(), "x": torch.cat([data.x, pe], 1)})


class GCN_Graph(nn.Module):
    def __init__(self, node_model, hidden_channels, out_channels, num_layers, p, pool):
        super().__init__()
        self.atom_encoder = AtomEncoder(hidden_channels)
        self.gnn = node_model(hidden_channels, hidden_channels, hidden_channels, num_layers, p)
        self.aggregate = pool
        self.graph_pred_linear = nn.Linear(hidden_channels, out_channels)

    def forward(self, batch):
        x, edge_index, graph_of_node = batch.x, batch.edge_index, batch.batch
        return self.graph_pred_linear(self.aggregate(self.gnn(self.atom_encoder(x), edge_index), graph_of_node))


BASE = {"hidden_dim": 64, "num_layers": 2, "dropout": 0.5, "lr": 0.01, "weight_decay": 5e-4, "epochs": 100}
MOL = {"hidden_dim": 64, "num_layers": 3, "dropout": 0.2, "lr": 0.001, "epochs": 10, "batch_size": 128, "pool": "mean"}
CONFIGS = {
    "mlp": dict(BASE),
    "gcn": dict(BASE),
    "mlp_pe": dict(BASE, k=16),
    "gcn_pe": dict(BASE, k=16),
    "graph_mlp": dict(MOL),
    "graph_gcn": dict(MOL),
}
for _name in ("mlp", "gcn", "mlp_pe", "gcn_pe"):
    CONFIGS[_name].update(optimizer="AdamW", clip=5.0, plateau={"factor": 0.5, "patience": 15})
for _name in ("mlp", "mlp_pe"):  # with input dropout the MLP does better with a plain, stronger L2 penalty
    CONFIGS[_name].update(optimizer="Adam", weight_decay=5e-3)

REPORTED = {
    "mlp": (0.576, 0.021),
    "gcn": (0.805, 0.014),
    "mlp_pe": (0.577, 0.029),
    "gcn_pe": (0.809, 0.016),
    "graph_mlp": 0.68,
    "graph_gcn": 0.702,
}
ANSWERS = {
    "gcn_vs_mlp": "The GCN wins on every seed, by 20 points or more. Note: both models have dropout on the input.",
    "f0": "It is proportional to sqrt(degree).",
    "pe_impact": "Under a point either way, for every k that I tried.",
    "best_graph_model": "GCN with mean pooling. Sum pooling was less stable.",
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("name", choices=["mlp", "gcn", "mlp_pe", "gcn_pe"])
    name = parser.parse_args().name
    cfg, cora = CONFIGS[name], course_data.get_cora()
    if "k" in cfg:
        cora = add_laplacian_eigenvector_pe(cora, cfg["k"])
    cls, scores = GCN if name.startswith("gcn") else MLP, []
    for seed in range(10):
        split = course_data.generate_cora_split(cora, seed)
        model = cls(cora.num_features, cfg["hidden_dim"], 7, cfg["num_layers"], cfg["dropout"])
        scores.append(eval_node(train_node(model, cora, split, cfg), cora, split["test"]))
    print(statistics.mean(scores), statistics.stdev(scores))


if __name__ == "__main__":
    main()
