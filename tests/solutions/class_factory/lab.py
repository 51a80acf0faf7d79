# A made-up example of a student's solution: classes from a factory, and weights as one flat vector.

from dataclasses import asdict, dataclass

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from data import generate_cora_split, get_cora, get_molhiv
from ogb.graphproppred.mol_encoder import AtomEncoder
from scipy.sparse.linalg import eigsh
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch_geometric.nn import GCNConv, global_add_pool, global_max_pool, global_mean_pool

UNLABELLED = -100


class Affine(nn.Module):
    """x W + b, with the call signature of a graph layer. W is stored as [in, out], as in the lecture."""

    def __init__(self, fan_in, fan_out):
        super().__init__()
        bound = fan_in**-0.5
        self.W = nn.Parameter(torch.empty(fan_in, fan_out).uniform_(-bound, bound))
        self.b = nn.Parameter(torch.zeros(fan_out))

    def forward(self, x, edge_index=None):
        return torch.einsum("ni,io->no", x, self.W) + self.b


def network_of(name, layer_type):
    """The two models differ in one word, so I write them once."""

    def construct(self, n_in, n_hidden, n_out, depth, rate):
        nn.Module.__init__(self)
        self.depth = depth
        self.noise = nn.Dropout(rate)
        for level in reversed(range(depth)):
            fan_in = n_hidden if level else n_in
            fan_out = n_hidden if level + 1 < depth else n_out
            setattr(self, f"level{level}", layer_type(fan_in, fan_out))

    def forward(self, x, edge_index):
        x = self.level0(x, edge_index)
        for level in range(1, self.depth):
            x = self.noise(x).clamp_min(0)
            x = getattr(self, f"level{level}")(x, edge_index)
        return x

    return type(name, (nn.Module,), {"__init__": construct, "forward": forward})


MLP = network_of("MLP", Affine)
GCN = network_of("GCN", GCNConv)


def labels_of(data, idx):
    """The labels, hidden everywhere but at idx."""
    visible = torch.full_like(data.y, UNLABELLED)
    visible[idx] = data.y[idx]
    return visible


def train_node(model, data, split, config):
    """Works in place."""
    target = labels_of(data, split["train"])
    solver = torch.optim.Adam(model.parameters(), **{key: config[key] for key in ("lr", "weight_decay")})

    def objective():
        solver.zero_grad(set_to_none=False)
        value = F.cross_entropy(model(data.x, data.edge_index), target, ignore_index=UNLABELLED)
        value.backward()
        return value

    trajectory, quality = [], []
    while len(trajectory) < config["epochs"]:
        model.train(True)
        solver.step(objective)
        trajectory.append(parameters_to_vector(model.parameters()).detach())
        quality.append(eval_node(model, data, split["val"]))
    vector_to_parameters(trajectory[np.argmax(quality)], model.parameters())


@torch.no_grad()
def eval_node(model, data, idx):
    """The trace of the confusion matrix over its sum. Leaves the model's mode as it was."""
    mode = model.training
    model.train(False)
    scores = model(data.x, data.edge_index)
    model.train(mode)
    classes = max(scores.size(1), int(data.y.max()) + 1)
    cells = data.y[idx] * classes + scores[idx].argmax(1)
    confusion = torch.bincount(cells, minlength=classes**2).view(classes, classes).cpu().numpy()
    return confusion.trace() / confusion.sum()


def add_laplacian_eigenvector_pe(data, k):
    """Works in place. Solves (D - A) u = lambda D u; then f = D^1/2 u is a unit eigenvector of L."""
    n = data.num_nodes
    A = sp.coo_matrix((np.ones(data.num_edges), tuple(data.edge_index.numpy())), shape=(n, n)).tocsc()
    degree = np.asarray(A.sum(axis=1)).ravel()
    degree = np.maximum(degree, 1)  # an isolated node gets 1 on the diagonal of L
    mass = sp.diags(degree, format="csc")
    stiffness = mass - A
    if n < 4 * k + 100:
        frequencies, modes = scipy.linalg.eigh(stiffness.toarray(), mass.toarray())
    else:
        frequencies, modes = eigsh(stiffness, k + 1, M=mass, sigma=-0.002)
    f = np.sqrt(degree)[:, None] * modes[:, frequencies.argsort()[1 : k + 1]]
    f *= np.sign(f[np.abs(f).argmax(axis=0), np.arange(f.shape[1])])  # largest entry positive
    data.x = torch.cat([torch.tensor(f).float(), data.x], dim=-1)


class GCN_Graph(nn.Module):
    def __init__(self, node_model, width, tasks, depth, rate, readout):
        super().__init__()
        self.parts = nn.ModuleDict(
            {
                "atoms": AtomEncoder(width),
                "body": node_model(width, width, width, depth, rate),
                "head": nn.Linear(width, tasks),
            }
        )
        self.readout = readout

    def forward(self, molecules):
        atoms, body, head = self.parts.values()
        h = body(atoms(molecules["x"]), molecules["edge_index"])
        return head(self.readout(h, molecules.batch, size=molecules.num_graphs))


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
    """One epoch."""
    model.train()
    for batch in loader:
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(model(batch), batch.y.float()).backward()
        optimizer.step()


@torch.no_grad()
def eval_graph(model: nn.Module, loader, evaluator) -> float:
    """The ROC-AUC over a loader."""
    model.eval()
    labels, scores = zip(*[(batch.y, model(batch)) for batch in loader], strict=True)
    return evaluator.eval({"y_true": torch.cat(labels), "y_pred": torch.cat(scores)})["rocauc"]


@dataclass
class Settings:
    hidden_dim: int = 64
    num_layers: int = 2
    dropout: float = 0.5
    lr: float = 1e-2
    weight_decay: float = 5e-4
    epochs: int = 100


CONFIGS = dict(mlp=asdict(Settings()), gcn=asdict(Settings()))
CONFIGS["mlp_pe"] = {**CONFIGS["mlp"], "k": 16}
CONFIGS["gcn_pe"] = {**CONFIGS["gcn"], "k": 16}
CONFIGS.update(graph_mlp=DEFAULT_ARGS.copy(), graph_gcn=DEFAULT_ARGS.copy())

REPORTED = dict(
    mlp=(0.573, 0.025),
    gcn=(0.804, 0.014),
    mlp_pe=(0.577, 0.026),
    gcn_pe=(0.805, 0.015),
    graph_mlp=0.679,
    graph_gcn=0.703,
)

ANSWERS = dict(
    gcn_vs_mlp="Each convolution is a diffusion step, and the topic varies slowly over the graph. "
    "That low-pass filter lifts the accuracy from 57% to 80%.",
    f0="The lowest mode u is constant (rigid motion), so f0 = D^1/2 u goes as the root of the degree.",
    pe_impact="Nothing measurable: the lowest modes are the rigid motions of Cora's separate pieces.",
    best_graph_model="The GCN body with a mean readout. The MLP body cannot see any bond.",
)


def run_cora(node_model: type, config: dict) -> tuple[float, float]:
    """The mean and standard deviation of the test accuracy over 10 seeds."""
    data = get_cora()
    if "k" in config:
        add_laplacian_eigenvector_pe(data, config["k"])
    accuracies = []
    for seed in range(10):
        torch.manual_seed(seed)
        split = generate_cora_split(data, seed)
        model = node_model(
            data.num_features, config["hidden_dim"], 7, config["num_layers"], config["dropout"]
        )
        train_node(model, data, split, config)
        accuracies.append(eval_node(model, data, split["test"]))
    return float(np.mean(accuracies)), float(np.std(accuracies))


def run_molhiv(node_model: type, config: dict) -> float:
    """The test ROC-AUC of the epoch with the best validation ROC-AUC."""
    train, valid, test, evaluator, tasks = get_molhiv(config["batch_size"])
    shape = config["hidden_dim"], tasks, config["num_layers"], config["dropout"]
    model = GCN_Graph(node_model, *shape, POOLS[config["pool"]])
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])
    history = []
    for _ in range(config["epochs"]):
        train_graph(model, train, optimizer)
        history.append((eval_graph(model, valid, evaluator), eval_graph(model, test, evaluator)))
    return max(history, key=lambda epoch: epoch[0])[1]


if __name__ == "__main__":
    for name, config in CONFIGS.items():
        run = run_molhiv if name.startswith("graph") else run_cora
        print(name, run(GCN if "gcn" in name else MLP, config))
