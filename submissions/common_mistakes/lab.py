# A made-up submission with several common mistakes.
import torch
import torch.nn as nn
import torch.nn.functional as F
import torch_geometric as pyg
from ogb.graphproppred.mol_encoder import AtomEncoder
from scipy.sparse.linalg import eigsh


def sizes(n_in, n_hidden, n_out, depth):
    dims = [n_in] + [n_hidden] * (depth - 1) + [n_out]
    return zip(dims, dims[1:])


class MLP(nn.Module):
    def __init__(self, n_in, n_hidden, n_out, depth, p):
        super().__init__()
        self.fcs = nn.ModuleList([nn.Linear(a, b) for a, b in sizes(n_in, n_hidden, n_out, depth)])
        self.p = p

    def forward(self, x, edge_index):
        for i, fc in enumerate(self.fcs):
            x = fc(x)
            if i < len(self.fcs) - 1:
                x = F.dropout(x.relu(), self.p)
        return x


class GCN(nn.Module):
    def __init__(self, n_in, n_hidden, n_out, depth, p):
        super().__init__()
        self.gcs = nn.ModuleList([pyg.nn.GCNConv(a, b) for a, b in sizes(n_in, n_hidden, n_out, depth)])
        self.p = p

    def forward(self, x, edge_index):
        for gc in self.gcs[:-1]:
            x = F.dropout(gc(x, edge_index).relu(), self.p, self.training)
        return self.gcs[-1](x, edge_index).relu()


def eval_node(net, graph, nodes):
    net.eval()
    guess = net(graph.x, graph.edge_index).argmax(1)
    return float((guess == graph.y)[nodes].float().mean())


def train_node(net, graph, split, cfg):
    opt = torch.optim.Adam(net.parameters(), cfg["lr"], weight_decay=cfg["weight_decay"])
    top, keep = -1, None
    for _ in range(cfg["epochs"]):
        net.train()
        opt.zero_grad()
        nn.CrossEntropyLoss()(net(graph.x, graph.edge_index)[split["train"]], graph.y[split["train"]]).backward()
        opt.step()
        acc = eval_node(net, graph, split["val"])
        if acc > top:
            top, keep = acc, net.state_dict()
    net.load_state_dict(keep)
    return net


def add_laplacian_eigenvector_pe(graph, k):
    index, weight = pyg.utils.get_laplacian(graph.edge_index, num_nodes=graph.num_nodes)
    lap = pyg.utils.to_scipy_sparse_matrix(index, weight, graph.num_nodes).tocsc()
    vals, vecs = eigsh(lap.astype(float), k + 1, sigma=-0.01)
    graph.x = torch.hstack([graph.x, torch.tensor(vecs[:, vals.argsort()[1:]], dtype=torch.float32)])
    return graph


class GCN_Graph(nn.Module):
    def __init__(self, node_model, hidden, n_out, depth, p, pool):
        super().__init__()
        self.atoms = AtomEncoder(hidden)
        self.gnn = node_model(hidden, hidden, hidden, depth, p)
        self.pool = pool
        self.lin = nn.Linear(hidden, n_out)

    def forward(self, b):
        h = self.gnn(self.atoms(b.x), b.edge_index)
        return self.lin(pyg.nn.global_mean_pool(h, b.batch))


CONFIGS = {}
for key in ("mlp", "gcn", "mlp_pe", "gcn_pe"):
    CONFIGS[key] = dict(hidden_dim=32, num_layers=2, dropout=0.5, lr=0.01, weight_decay=5e-4, epochs=60, k=8)
for key in ("graph_mlp", "graph_gcn"):
    CONFIGS[key] = dict(hidden_dim=64, num_layers=3, dropout=0.2, lr=0.001, epochs=10, batch_size=128, pool="mean")

REPORTED = dict(mlp=(0.49, 0.03), gcn=(0.75, 0.06), mlp_pe=(0.5, 0.03), gcn_pe=(0.75, 0.06), graph_mlp=0.68, graph_gcn=0.7)
ANSWERS = dict(
    gcn_vs_mlp="GCN is better because it uses the graph.",
    f0="It is constant.",
    pe_impact="",
    best_graph_model="All the poolings gave me the same result.",
)
