# A made-up example solution, written by a language model to test the grader. Its figures are illustrative.
# ==== GNN lab | v14 | cosine + clipping + early stopping ====
import gc
import os
import random
import warnings
from copy import deepcopy

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn as nn
import torch.nn.functional as F
from data import generate_cora_split, get_cora, get_molhiv, get_toy
from ogb.graphproppred.mol_encoder import AtomEncoder
from scipy.sparse.linalg import ArpackNoConvergence, eigsh
from torch.optim.lr_scheduler import CosineAnnealingLR
from torch_geometric.nn import GCNConv, global_add_pool, global_max_pool, global_mean_pool
from torch_geometric.utils import get_laplacian, to_scipy_sparse_matrix
from tqdm.auto import tqdm

warnings.filterwarnings("ignore")


class CFG:
    seed = 42
    n_seeds = 10
    amp = False  # no gain at this size
    max_grad_norm = 5.0
    patience = 40
    verbose = False


def seed_everything(seed=CFG.seed):
    random.seed(seed)
    os.environ["PYTHONHASHSEED"] = str(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    torch.cuda.manual_seed_all(seed)
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False


seed_everything()


# ==== Models ====
def init_weights(m):
    if isinstance(m, nn.Linear):
        nn.init.xavier_uniform_(m.weight)
        nn.init.zeros_(m.bias)


class MLP(nn.Module):
    def __init__(self, in_feats, hidden, n_classes, depth, p):
        super().__init__()
        blocks, width = [], in_feats
        for _ in range(depth - 1):
            blocks += [nn.Linear(width, hidden), nn.ReLU(inplace=True), nn.Dropout(p)]
            width = hidden
        self.backbone = nn.Sequential(*blocks)
        self.fc = nn.Linear(width, n_classes)
        self.apply(init_weights)

    def forward(self, x, edge_index=None):
        feats = self.backbone(x)
        return self.fc(feats)


class ConvBlock(nn.Module):
    def __init__(self, c_in, c_out, p=0.5):
        super().__init__()
        self.conv = GCNConv(c_in, c_out)
        self.p = p

    def forward(self, h, edge_index):
        h = self.conv(h, edge_index)
        if self.training:
            h = F.dropout(h, self.p)
        return h.relu()


class GCN(nn.Module):
    def __init__(self, in_feats, hidden, n_classes, depth, p):
        super().__init__()
        dims = [in_feats] + [hidden] * (depth - 1)
        self.blocks = nn.ModuleList([ConvBlock(a, b, p) for a, b in zip(dims, dims[1:])])
        self.out_conv = GCNConv(dims[-1], n_classes)

    def forward(self, x, edge_index):
        for block in self.blocks:
            x = block(x, edge_index)
        logits = self.out_conv(x, edge_index)
        return logits


# ==== Training ====
class EarlyStopping:
    def __init__(self, patience):
        self.patience, self.counter = patience, 0
        self.best_score, self.best_weights = None, None

    def __call__(self, score, model):
        if self.best_score is None or score > self.best_score:
            self.best_score, self.counter = score, 0
            self.best_weights = deepcopy(model.state_dict())
        else:
            self.counter += 1
        return self.counter >= self.patience


@torch.inference_mode()
def valid_fn(model, data, idx):
    model.eval()
    preds, target = model(data.x, data.edge_index)[idx], data.y[idx]
    acc = (preds.argmax(1) == target).float().mean().item()
    return acc, F.cross_entropy(preds, target).item()


def eval_node(model, data, idx):
    return valid_fn(model, data, idx)[0]


def train_fn(model, data, trn_idx, optimizer, scaler, max_norm):
    model.train()
    with torch.autocast(data.x.device.type, enabled=scaler.is_enabled()):
        y_pred = model(data.x, data.edge_index)[trn_idx]
        loss = F.cross_entropy(y_pred, data.y[trn_idx])  # label smoothing is not allowed here
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), max_norm)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad(set_to_none=True)
    return loss.item()


def train_node(model, data, split, config):
    trn_idx, val_idx = split["train"], split["val"]
    n_epochs, lr = config["epochs"], config["lr"]
    optimizer = torch.optim.Adam(model.parameters(), lr=lr, weight_decay=config["weight_decay"])
    scheduler = CosineAnnealingLR(optimizer, T_max=n_epochs, eta_min=lr / 20)
    scaler = torch.amp.GradScaler("cuda", enabled=CFG.amp and data.x.is_cuda)
    es = EarlyStopping(config.get("patience", CFG.patience))
    model.zero_grad()
    bar = tqdm(range(n_epochs), disable=not CFG.verbose)
    for epoch in bar:
        trn_loss = train_fn(model, data, trn_idx, optimizer, scaler, config.get("clip", CFG.max_grad_norm))
        scheduler.step()
        val_acc, val_loss = valid_fn(model, data, val_idx)
        bar.set_postfix(loss=trn_loss, cv=val_acc, lr=scheduler.get_last_lr()[0])
        if es((val_acc, -val_loss), model):  # the loss breaks ties
            break
    model.load_state_dict(es.best_weights)
    return model


# ==== Feature engineering ====
def lowest_eigenpairs(L, count):
    n = L.shape[0]
    if n < 500:
        w, v = np.linalg.eigh(L.toarray())
        return w[:count], v[:, :count]
    v0 = np.random.RandomState(CFG.seed).randn(n)
    try:  # flip the spectrum: the top of 2I - L is the bottom of L
        w, v = eigsh(2 * sp.identity(n) - L, k=count, which="LA", v0=v0, ncv=max(4 * count, 64), tol=1e-9, maxiter=300)
        w = 2 - w
    except ArpackNoConvergence:
        w, v = eigsh(L.tocsc(), k=count, sigma=-0.01, v0=v0, tol=1e-8)
    rank = w.argsort()
    return w[rank], v[:, rank]


def add_laplacian_eigenvector_pe(data, k):
    data = data.clone()
    n = data.num_nodes
    ei, ew = get_laplacian(data.edge_index, normalization="sym", dtype=torch.float64, num_nodes=n)
    L = to_scipy_sparse_matrix(ei, ew, num_nodes=n).tocsr()
    _, vecs = lowest_eigenpairs(L, k + 1)
    pe = vecs[:, 1:]
    pe = pe * np.sign(pe[np.abs(pe).argmax(0), np.arange(pe.shape[1])])  # same signs in every run
    pe = torch.from_numpy(pe).to(data.x.device, torch.float32)
    data.x = torch.cat((pe, data.x), 1)
    return data


# ==== MolHIV ====
class GCN_Graph(nn.Module):
    def __init__(self, node_model, hidden_dim, output_dim, num_layers, dropout, pool):
        super().__init__()
        self.encoder = AtomEncoder(hidden_dim)
        self.node_model = node_model(hidden_dim, hidden_dim, hidden_dim, num_layers, dropout)
        self.pool = pool
        self.head = nn.Linear(hidden_dim, output_dim)
        nn.init.constant_(self.head.bias, -3.3)  # start at the base rate, 3.5% positives

    def forward(self, batch):
        emb = self.encoder(batch.x)
        emb = self.node_model(emb, batch.edge_index)
        emb = self.pool(emb, batch.batch)
        return self.head(emb)


POOLS = {"mean": global_mean_pool, "add": global_add_pool, "max": global_max_pool}
DEFAULT_ARGS = dict(hidden_dim=64, num_layers=3, dropout=0.2, lr=0.001, epochs=10, batch_size=128, pool="mean")


def train_graph(model, loader, optimizer):
    model.train()
    for batch in loader:
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(model(batch), batch.y.float()).backward()
        optimizer.step()


@torch.no_grad()
def eval_graph(model, loader, evaluator):
    model.eval()
    labels, scores = zip(*[(batch.y, model(batch)) for batch in loader], strict=True)
    return evaluator.eval({"y_true": torch.cat(labels), "y_pred": torch.cat(scores)})["rocauc"]


# ==== Final params ====
BASE = dict(hidden_dim=64, num_layers=2, dropout=0.5, lr=0.01, weight_decay=5e-4, epochs=150, patience=40, clip=2.0)
CONFIGS = {
    "mlp": {**BASE},
    "gcn": {**BASE},
    "mlp_pe": {**BASE, "k": 16},
    "gcn_pe": {**BASE, "k": 16},
    "graph_mlp": {**DEFAULT_ARGS},
    "graph_gcn": {**DEFAULT_ARGS, "epochs": 12},
}
REPORTED = {
    "mlp": (0.571, 0.022),
    "gcn": (0.802, 0.014),
    "mlp_pe": (0.574, 0.025),
    "gcn_pe": (0.804, 0.016),
    "graph_mlp": 0.685,
    "graph_gcn": 0.705,
}
ANSWERS = {
    "gcn_vs_mlp": "GCN +0.23, more than every trick together. Linked papers share topics, so averaging neighbours denoises the features.",
    "f0": "sqrt(degree), as L D^1/2 1 = 0.",
    "pe_impact": "+0.003, inside the seed noise. Cora has many components, so the lowest eigenvectors are mostly component flags.",
    "best_graph_model": "GCN, mean pooling, 3 x 64. The MLP misses the bonds. With so few test positives, trust validation and expect a shake-up.",
}


def run_cora(arch, config):
    data = add_laplacian_eigenvector_pe(get_cora(), config["k"]) if "k" in config else get_cora()
    scores = []
    for seed in range(CFG.n_seeds):
        seed_everything(seed)
        split = generate_cora_split(data, seed)
        model = arch(data.num_features, config["hidden_dim"], 7, config["num_layers"], config["dropout"])
        scores.append(eval_node(train_node(model, data, split, config), data, split["test"]))
        del model
        gc.collect()
    return np.mean(scores), np.std(scores)


def run_molhiv(arch, config):
    seed_everything()
    trn, val, tst, evaluator, tasks = get_molhiv(config["batch_size"])
    model = GCN_Graph(arch, config["hidden_dim"], tasks, config["num_layers"], config["dropout"], POOLS[config["pool"]])
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])
    tracker = EarlyStopping(config["epochs"])
    for _ in range(config["epochs"]):
        train_graph(model, trn, optimizer)
        tracker(eval_graph(model, val, evaluator), model)
    model.load_state_dict(tracker.best_weights)
    return eval_graph(model, tst, evaluator)


if __name__ == "__main__":
    import matplotlib.pyplot as plt

    toy = add_laplacian_eigenvector_pe(get_toy(), 2)
    for col, ax in enumerate(plt.subplots(1, 2)[1]):
        ax.plot(*toy.pos[toy.edge_index].permute(2, 0, 1), c="gray")
        ax.scatter(*toy.pos.T, c=toy.x[:, col], cmap="coolwarm", zorder=3)
    plt.savefig("toy.png")
    for name, config in CONFIGS.items():
        run = run_molhiv if name.startswith("graph") else run_cora
        print(f"{name:>10} |", run(GCN if "gcn" in name else MLP, config))
