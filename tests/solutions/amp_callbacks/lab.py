# Made-up solution. Style: a deep-learning boilerplate, with a GradScaler, clipping, ignore_index, a callback and a shifted adjacency.
import io
from collections import OrderedDict
from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import torch
import torch.nn as nn
from ogb.graphproppred.mol_encoder import AtomEncoder
from scipy.sparse.linalg import eigsh
from torch_geometric.nn import GCNConv, MessagePassing

IGNORE = -100


def make_stack(layer, d_in, d_hidden, d_out, depth, p):
    parts = OrderedDict()
    for i in range(1, depth):
        parts[f"layer{i}"] = layer(d_in, d_hidden)
        parts[f"drop{i}"] = nn.Dropout(p)
        parts[f"relu{i}"] = nn.ReLU(inplace=True)
        d_in = d_hidden
    parts["out"] = layer(d_in, d_out)
    return nn.Sequential(parts)


def init_weights(module):
    if isinstance(module, nn.Linear):
        nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
        module.bias.data.fill_(0.01)


class MLP(nn.Module):
    def __init__(self, d_in, d_hidden, d_out, depth=2, p=0.5):
        super().__init__()
        self.net = make_stack(nn.Linear, d_in, d_hidden, d_out, depth, p)
        self.apply(init_weights)

    def forward(self, x, *args, **kwargs):
        return self.net(x.float().flatten(1))


class GCN(nn.Module):
    def __init__(self, d_in, d_hidden, d_out, depth=2, p=0.5, **conv_kwargs):
        super().__init__()
        self.net = make_stack(partial(GCNConv, **conv_kwargs), d_in, d_hidden, d_out, depth, p)

    def forward(self, x, edge_index):
        edge_index = edge_index.long().contiguous()
        for part in self.net.children():
            x = part(x=x, edge_index=edge_index) if isinstance(part, MessagePassing) else part(x)
        return x


class EarlyStopping:
    def __init__(self, patience):
        self.patience, self.waited, self.best, self.blob = patience, 0, None, None

    def __call__(self, score, model):
        if self.best is None or score > self.best:
            buffer = io.BytesIO()
            torch.save(model.state_dict(), buffer)
            self.best, self.waited, self.blob = score, 0, buffer.getvalue()
        else:
            self.waited += 1
        return self.waited >= self.patience

    def restore(self, model):
        model.load_state_dict(torch.load(io.BytesIO(self.blob)))


def train_node(model, data, split, config):
    kind = data.x.device.type
    use_amp = kind == "cuda" and config.get("amp", False)
    trainable = filter(lambda p: p.requires_grad, model.parameters())
    optimizer = torch.optim.Adam(trainable, lr=config["lr"], weight_decay=config["weight_decay"], foreach=True)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, config["epochs"], eta_min=config["lr"] / 10)
    scaler = torch.amp.GradScaler(kind, enabled=use_amp)
    stopper = EarlyStopping(config.get("patience", 40))
    targets = torch.full_like(data.y, IGNORE)
    targets[split["train"]] = data.y[split["train"]]
    loss_fn = nn.CrossEntropyLoss(ignore_index=IGNORE)
    model.zero_grad()
    for _ in range(config["epochs"]):
        model.train(True)
        with torch.autocast(kind, enabled=use_amp):
            loss = loss_fn(model(data.x, data.edge_index), targets)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        scaler.step(optimizer)
        scaler.update()
        model.zero_grad(set_to_none=False)
        scheduler.step()
        if stopper(eval_node(model, data, split["val"]), model):
            break
    stopper.restore(model)
    return model.eval()


def eval_node(model, data, idx, topk=1):
    model.train(False)
    with torch.set_grad_enabled(False):
        _, top = model(data.x, data.edge_index)[idx].topk(topk, dim=1)
    correct = top.eq(data.y[idx].unsqueeze(1)).any(dim=1)
    return correct.double().mean()


def add_laplacian_eigenvector_pe(data, k):
    n = data.x.size(0)
    row, col = data.edge_index.cpu().numpy()
    degree = np.bincount(row, minlength=n).astype(float)
    scale = np.divide(1, np.sqrt(degree), out=np.zeros(n), where=degree > 0)
    S = sp.csc_matrix((scale[row] * scale[col], (row, col)), shape=(n, n))
    # L = I - S has the eigenvectors of S, and its low end is the top of S, just below 1.
    if n < 256:
        mu, U = scipy.linalg.eigh(S.toarray())
    else:
        mu, U = eigsh(S, k + 1, sigma=1.001)
    ranks = np.argsort(1 - mu)
    pe = np.take(U, ranks[1 : k + 1], axis=1)
    data.x = torch.from_numpy(np.column_stack([data.x.cpu().numpy(), pe]).astype("float32")).to(data.x.device)


class GCN_Graph(nn.Module):
    def __init__(self, node_model, d_hidden, d_out, depth, p, pool):
        super().__init__()
        self.stages = nn.ModuleDict(
            {"embed": AtomEncoder(d_hidden), "body": node_model(d_hidden, d_hidden, d_hidden, depth, p), "head": nn.Linear(d_hidden, d_out)}
        )
        self.readout = pool

    def forward(self, batch, return_embedding=False):
        h = self.stages["embed"](batch.x.long())
        h = self.stages["body"](h, batch.edge_index)
        g = self.readout(h, batch.batch)
        return g if return_embedding else self.stages["head"](g)


NODE = dict(hidden_dim=64, num_layers=2, dropout=0.5, lr=0.01, weight_decay=5e-4, epochs=100)
GRAPH = dict(hidden_dim=64, num_layers=3, dropout=0.2, lr=0.001, epochs=10, batch_size=128, pool="mean")
CONFIGS = {name: NODE.copy() for name in ("mlp", "gcn")}
CONFIGS.update({name + "_pe": NODE | {"k": 16} for name in ("mlp", "gcn")})
CONFIGS.update(graph_mlp=GRAPH.copy(), graph_gcn=GRAPH.copy())
REPORTED = {
    "mlp": (0.573, 0.026),
    "gcn": (0.801, 0.017),
    "mlp_pe": (0.581, 0.026),
    "gcn_pe": (0.807, 0.02),
    "graph_mlp": 0.682,
    "graph_gcn": 0.701,
}
ANSWERS = {
    "gcn_vs_mlp": "The GCN gains over 20 points, since linked papers tend to share a topic.",
    "f0": "Its entries are proportional to the square roots of the degrees.",
    "pe_impact": "Hardly anything: Cora has 78 components, so 16 vectors mostly tell components apart.",
    "best_graph_model": "GCN with mean pooling, though the gap is near the noise between seeds.",
}
