"""Times 20 epochs of a two-layer model on Cora for each kind of layer, with and without the fast kernels."""

import contextlib
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric.utils import to_torch_csr_tensor

from grader.judge.datasets.planetoid import read_planetoid
from grader.worker import kernels

WIDTH = 64
# Each value creates a layer from its input and output widths.
LAYER_FACTORIES = {
    "GCN": gnn.GCNConv,
    "GCN with BatchNorm": gnn.GCNConv,
    "GCN on a CSR matrix": gnn.GCNConv,
    "SAGE": gnn.SAGEConv,
    "SAGE on a CSR matrix": gnn.SAGEConv,
    "GIN": lambda inputs, outputs: gnn.GINConv(gnn.MLP([inputs, WIDTH, outputs], norm=None)),
    "GAT": lambda inputs, outputs: gnn.GATConv(inputs, outputs, heads=4, concat=False),
}


@pytest.mark.parametrize("solver", ["stock PyG", "fast kernels"])
@pytest.mark.parametrize("name", LAYER_FACTORIES)
def test_layer(benchmark, real_data, name, solver):
    cora = read_planetoid(real_data, "Cora")
    x, y, edges = torch.tensor(cora.x.toarray()).float(), torch.tensor(cora.y), torch.tensor(cora.edge_index)
    edges = to_torch_csr_tensor(edges) if "CSR" in name else edges

    def train_model():
        torch.manual_seed(0)
        train, val, _ = torch.randperm(len(x)).tensor_split([140, 640])
        first, second = (
            LAYER_FACTORIES[name](x.shape[1], WIDTH),
            LAYER_FACTORIES[name](WIDTH, cora.num_classes),
        )
        norm = nn.BatchNorm1d(WIDTH) if "BatchNorm" in name else nn.Identity()
        model = nn.ModuleList([first, norm, second])
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

        def predict(training):
            model.train(training)
            return second(F.dropout(norm(first(x, edges)).relu(), 0.5, training), edges)

        for _ in range(20):
            optimizer.zero_grad()
            F.cross_entropy(predict(True)[train], y[train]).backward()
            optimizer.step()
            with torch.no_grad():
                accuracy = (predict(False)[val].argmax(1) == y[val]).float().mean()
        return accuracy

    benchmark.group = f"20 epochs on Cora: {name}"
    benchmark.extra_info.update(solver=solver, baseline="stock PyG" if solver == "fast kernels" else None)
    with contextlib.ExitStack() as patches:
        patches.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        for replacement in kernels.list_replacements() if solver == "fast kernels" else []:
            patches.enter_context(mock.patch.object(*replacement))
        assert benchmark.pedantic(train_model, rounds=3) > 0.6
