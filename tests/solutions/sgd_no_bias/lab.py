# Made-up solution. Style: old school, with SGD, no biases, PyG's Linear, and one eigenproblem for each component.
import io

import numpy
import torch
from ogb.graphproppred.mol_encoder import AtomEncoder
from scipy.linalg import eigh
from scipy.sparse import csgraph
from scipy.sparse.linalg import eigsh
from torch.nn import Dropout, Module, ModuleList, init
from torch.nn.functional import cross_entropy
from torch.optim import SGD
from torch.optim.lr_scheduler import StepLR
from torch_geometric.nn import GCNConv, Linear
from torch_geometric.utils import to_scipy_sparse_matrix

DENSE_LIMIT = 300


class MLP(Module):
    def __init__(self, nfeat, nhid, nclass, nlayers, pdrop):
        Module.__init__(self)
        self.stack = ModuleList()
        self.drops = ModuleList(Dropout(pdrop) for _ in range(nlayers - 1))
        while len(self.stack) < nlayers - 1:
            self.stack.append(Linear(nfeat, nhid, bias=False, weight_initializer="glorot"))
            nfeat = nhid
        self.top = Linear(nfeat, nclass, bias=False, weight_initializer="glorot")

    def forward(self, h, adj):
        for lin, drop in zip(self.stack, self.drops, strict=True):
            h = drop(lin(h)).relu()
        return self.top(h)


class GCN(Module):
    def __init__(self, nfeat, nhid, nclass, nlayers, pdrop):
        Module.__init__(self)
        self.stack = ModuleList()
        self.drops = ModuleList(Dropout(pdrop) for _ in range(nlayers - 1))
        while len(self.stack) < nlayers - 1:
            self.stack.append(GCNConv(nfeat, nhid, bias=False))
            nfeat = nhid
        self.top = GCNConv(nfeat, nclass, bias=False)
        for weight in self.parameters():
            init.orthogonal_(weight)

    def forward(self, h, adj):
        for conv, drop in zip(self.stack, self.drops, strict=True):
            h = drop(conv(h, adj)).relu_()
        return self.top(h, adj)


def train_node(net, graph, split, opts):
    """Returns the network of the best validation epoch."""
    sgd = SGD(net.parameters(), lr=opts["lr"], momentum=opts["momentum"], weight_decay=opts["weight_decay"])
    decay = StepLR(sgd, step_size=opts["step_size"], gamma=opts["gamma"])
    rows = split["train"]
    record, snapshot = -1.0, None
    epoch = 0
    while epoch < opts["epochs"]:
        net.train()
        for weight in net.parameters():
            weight.grad = None
        total = cross_entropy(net(graph.x, graph.edge_index)[rows], graph.y[rows], reduction="sum")
        (total / rows.numel()).backward()
        sgd.step()
        decay.step()
        score = eval_node(net, graph, split["val"])
        if score > record:
            record, snapshot = score, io.BytesIO()
            torch.save(net.state_dict(), snapshot)
        epoch += 1
    snapshot.seek(0)
    net.load_state_dict(torch.load(snapshot))
    return net


def eval_node(net, graph, rows):
    net.eval()
    with torch.set_grad_enabled(False):
        guess = net(graph.x, graph.edge_index).max(1)[1]
    wrong = torch.count_nonzero(guess[rows] - graph.y[rows])
    return 1.0 - wrong.item() / len(rows)


def add_laplacian_eigenvector_pe(graph, k):
    """Lanczos misses repeated zeros, so solve each component alone. An isolated node has the eigenvalue 0."""
    n = graph.num_nodes
    adjacency = to_scipy_sparse_matrix(graph.edge_index, num_nodes=n).astype(numpy.float64).tocsr()
    laplacian = csgraph.laplacian(adjacency, normed=True).tocsr()
    count, labels = csgraph.connected_components(adjacency, directed=False)
    found = []
    for label in range(count):
        members = numpy.flatnonzero(labels == label)
        block = laplacian[members][:, members]
        if len(members) <= max(DENSE_LIMIT, k + 2):
            values, vectors = eigh(block.toarray())
        else:
            values, vectors = eigsh(block.tocsc(), k + 1, sigma=-1e-3)
        for j in numpy.argsort(values)[: k + 1]:
            found.append((values[j], members, vectors[:, j]))
    found.sort(key=lambda entry: entry[0])

    encoding = numpy.zeros((n, k), dtype=numpy.float32)
    for column, (_, members, vector) in enumerate(found[1 : k + 1]):
        encoding[members, column] = vector
    graph.x = torch.column_stack((graph.x, torch.from_numpy(encoding).to(graph.x.device)))
    return graph


class GCN_Graph(Module):
    def __init__(self, node_model, nhid, ntasks, nlayers, pdrop, readout):
        Module.__init__(self)
        self.embed = AtomEncoder(nhid)
        self.body = node_model(nhid, nhid, nhid, nlayers, pdrop)
        self.readout = readout
        self.top = Linear(nhid, ntasks)

    def forward(self, mols):
        h = self.body(self.embed(mols.x), mols.edge_index)
        return self.top(self.readout(h, mols.batch, mols.num_graphs))


def cora_options(**more):
    # SGD needs a much larger rate than Adam.
    opts = {"hidden_dim": 64, "num_layers": 2, "dropout": 0.5, "lr": 0.2, "weight_decay": 5e-3, "epochs": 100}
    opts.update(momentum=0.9, step_size=40, gamma=0.5, **more)
    return opts


def hiv_options(pool):
    opts = {"hidden_dim": 64, "num_layers": 3, "dropout": 0.2, "lr": 0.001, "epochs": 10, "batch_size": 128}
    opts["pool"] = pool
    return opts


CONFIGS = {
    "mlp": cora_options(),
    "gcn": cora_options(),
    "mlp_pe": cora_options(k=16),
    "gcn_pe": cora_options(k=16),
    "graph_mlp": hiv_options("mean"),
    "graph_gcn": hiv_options("mean"),
}
REPORTED = {
    "mlp": (0.573, 0.022),
    "gcn": (0.805, 0.014),
    "mlp_pe": (0.577, 0.029),
    "gcn_pe": (0.802, 0.015),
    "graph_mlp": 0.681,
    "graph_gcn": 0.698,
}
ANSWERS = {
    "gcn_vs_mlp": "With the same number of weights the GCN gains over twenty points. The gain is all from the edges.",
    "f0": "The square root of the degree, on each component.",
    "pe_impact": "None. All sixteen eigenvalues are zero, so the columns merely mark components.",
    "best_graph_model": "GCN, mean pooling. With 130 positives in the test set I would not bet much on it.",
}
