"""Each fast kernel gives the outputs and gradients of the stock operation."""

import sys
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from ogb.graphproppred.mol_encoder import AtomEncoder
from torch_geometric import nn as gnn
from torch_geometric.nn import GCNConv, global_add_pool, global_max_pool, global_mean_pool

from grader.protocol.graphs import ATOM_FEATURE_SIZES
from grader.worker.kernels import gcn
from grader.worker.shims import torch_scatter
from tests.kernel_comparison import assert_matches_stock, deterministic, seeds, use_kernels

EDITS = {
    "none": lambda tensor: None,
    "in place": lambda tensor: tensor[0].copy_(tensor[-1]),
    "through data": lambda tensor: tensor.data[0].copy_(tensor[-1]),
    "through numpy": lambda tensor: np.copyto(tensor.numpy()[0], tensor.numpy()[-1]),
    "through dlpack": lambda tensor: torch.from_dlpack(tensor)[0].copy_(tensor[-1]),
    "data replaced": lambda tensor: setattr(tensor, "data", tensor.flip(0)),
}


@deterministic
@given(
    seeds, st.integers(2, 30), st.sampled_from([0.0, 0.02, 0.5]), st.booleans(), st.sampled_from(list(EDITS))
)
def test_linear_on_sparse_features(seed, row_count, density, bias, edit):
    def generate_outputs(layer):
        x = torch.randn(row_count, 600) * (torch.rand(row_count, 600) < density)
        for _ in range(3):
            yield layer(x)
        EDITS[edit](x)
        for _ in range(3):
            yield layer(x)

    assert (assert_matches_stock(torch.nn.Linear(600, 5, bias), generate_outputs, seed) > 0) == (
        0 < density < 0.5
    )


class DoublingConv(GCNConv):
    def message(self, x_j, edge_weight):
        return 2 * super().message(x_j, edge_weight)


ACCELERATED_OPTIONS = [{}, {"bias": False}, {"cached": True}]
UNACCELERATED_OPTIONS = [
    {"improved": True},
    {"normalize": False},
    {"add_self_loops": False},
    {"aggr": "max"},
    {"flow": "target_to_source"},
]


@settings(deterministic, max_examples=200)
@given(
    seeds,
    st.integers(1, 25),
    st.integers(0, 40),
    st.sampled_from(ACCELERATED_OPTIONS * 3 + UNACCELERATED_OPTIONS),
    st.sampled_from(list(EDITS)),
    st.data(),
)
def test_convolution(seed, node_count, edge_count, options, edit, data):
    """The graphs have loops, repeated edges, one-way edges and isolated nodes."""
    variant = data.draw(st.sampled_from(["none", "paired", "weights", "subclass", "hook", "double"]))

    def generate_outputs(layer):
        edge_index = torch.randint(node_count, (2, edge_count))
        if variant == "paired":
            edge_index = torch.stack([edge_index, edge_index.flip(0)], dim=2).flatten(1)
        if variant == "hook":
            layer.register_message_forward_hook(lambda _, __, message: -message)
        x, weight = torch.randn(node_count, 4), torch.rand(edge_count) + 0.5 if variant == "weights" else None
        x = x.double() if variant == "double" else x
        for _ in range(2):
            yield layer.to(x.dtype)(x, edge_index, weight)
        EDITS[edit](edge_index)
        yield layer(x, edge_index, weight)
        yield layer(torch.cat([x, x]), edge_index, weight)

    layer = (DoublingConv if variant == "subclass" else GCNConv)(4, 3, **options)
    if layer.bias is not None:
        torch.nn.init.normal_(layer.bias)
    with mock.patch.object(gcn, "Product", wraps=gcn.Product) as gcn_product:
        assert (
            assert_matches_stock(layer, generate_outputs, seed) > 0 or edge_count == 0 or variant == "double"
        )
    assert gcn_product.called == (
        edge_count > 0 and options in ACCELERATED_OPTIONS and variant in ("none", "paired")
    )


class HandWrittenSage(gnn.MessagePassing):
    def __init__(self, input_width, output_width):
        super().__init__()
        self.linear = torch.nn.Linear(input_width, output_width)

    def forward(self, x, edge_index):
        return self.linear(self.propagate(edge_index, x=(x, x)))

    def message(self, x_j):
        return x_j

    def aggregate(self, inputs, index, dim_size=None):
        return sys.modules["torch_scatter"].scatter(
            inputs, index, self.node_dim, dim_size=dim_size, reduce="mean"
        )


LAYER_FACTORIES = {
    "sage": lambda: gnn.SAGEConv(6, 3),
    "sage_max": lambda: gnn.SAGEConv(6, 3, aggr="max"),
    "sage_projected": lambda: gnn.SAGEConv(6, 3, project=True, root_weight=False),
    "sage_reversed": lambda: gnn.SAGEConv(6, 3, flow="target_to_source"),
    "hand_written_sage": lambda: HandWrittenSage(6, 3),
    "graph_conv": lambda: gnn.GraphConv(6, 3),
    "gin": lambda: gnn.GINConv(torch.nn.Linear(6, 3), eps=0.3),
    "gin_trained_eps": lambda: gnn.GINConv(torch.nn.Linear(6, 3), train_eps=True),
    "gin_mean": lambda: gnn.GINConv(torch.nn.Linear(6, 3), aggr="mean"),
    "gat": lambda: gnn.GATConv(6, 3, heads=2, dropout=0.3),
    "gat_averaged": lambda: gnn.GATConv(6, 3, heads=3, concat=False, add_self_loops=False),
    "gat_reversed": lambda: gnn.GATConv(6, 3, flow="target_to_source"),
    "edge_conv": lambda: gnn.EdgeConv(torch.nn.Linear(12, 3), aggr="sum"),
}


@pytest.mark.parametrize("name", LAYER_FACTORIES)
@settings(deterministic, max_examples=12)
@given(seeds, st.integers(1, 25), st.integers(1, 40))
def test_message_passing_layer(name, seed, node_count, edge_count):
    def generate_outputs(layers):
        x, edge_index = torch.randn(node_count, 4), torch.randint(node_count, (2, edge_count))
        yield layers[1](layers[0](x), edge_index)
        EDITS["through numpy"](edge_index)
        yield layers[1](layers[0](x), edge_index)[torch.tensor([0])]

    torch.manual_seed(seed)
    layers = torch.nn.ModuleList([torch.nn.Linear(4, 6), LAYER_FACTORIES[name]()])
    with mock.patch.dict(sys.modules, torch_scatter=mock.Mock(scatter=torch_scatter.scatter)):
        assert assert_matches_stock(layers, generate_outputs, seed) > 0


@pytest.mark.filterwarnings("ignore::UserWarning")
@deterministic
@given(
    seeds,
    st.integers(1, 15),
    st.sampled_from([torch.sparse_coo, torch.sparse_csr]),
    st.sampled_from(["gcn", "cached_gcn", "sage", "gin", "spmm"]),
)
def test_sparse_adjacency(seed, node_count, layout, name):
    """The matrices are weighted and not symmetric, and have loops and empty rows."""

    def generate_outputs(layers):
        dense = (torch.rand(node_count, node_count) + 0.5) * (torch.rand(node_count, node_count) < 0.3)
        dense[0, 0] = 2
        x, adjacency = torch.randn(node_count, 4), dense.to_sparse(layout=layout)
        for _ in range(3):
            hidden = layers[0](x)
            yield torch.spmm(adjacency, hidden) if name == "spmm" else layers[1](hidden, adjacency)
            if name != "cached_gcn":
                adjacency = adjacency * 2

    torch.manual_seed(seed)
    layer = LAYER_FACTORIES.get(name, lambda: GCNConv(6, 3, cached=name == "cached_gcn"))()
    assert (
        assert_matches_stock(torch.nn.ModuleList([torch.nn.Linear(4, 6), layer]), generate_outputs, seed) > 0
    )


@deterministic
@given(
    seeds,
    st.integers(1, 40),
    st.sampled_from([global_add_pool, global_mean_pool, global_max_pool]),
    st.booleans(),
    st.booleans(),
)
def test_encoder_then_linear_then_pooling(seed, atom_count, pool, edit_in_place, pass_size):
    def generate_outputs(modules):
        x = torch.stack(
            [torch.randint(min(size, 3), (atom_count,)) * (size // 3) for size in ATOM_FEATURE_SIZES], dim=1
        )
        encoded = modules[0](x)
        if edit_in_place:
            encoded[0] *= 2
        yield pool(modules[1](encoded), torch.randint(5, (atom_count,)), 7 if pass_size else None)

    assert (
        assert_matches_stock(
            torch.nn.ModuleList([AtomEncoder(6), torch.nn.Linear(6, 4)]), generate_outputs, seed
        )
        > 0
    )


@deterministic
@given(seeds, st.integers(1, 30), st.booleans())
def test_max_pooling_splits_its_gradient_among_ties(seed, atom_count, pass_size):
    def generate_outputs(modules):
        modules[0].data = torch.randint(-2, 2, modules[0].shape).float()
        yield global_max_pool(modules[0], torch.randint(5, (atom_count,)), 7 if pass_size else None)

    assert (
        assert_matches_stock(torch.nn.ParameterList([torch.empty(atom_count, 3)]), generate_outputs, seed) > 0
    )


def test_unknown_atom_raises_index_error():
    with use_kernels(), pytest.raises(IndexError):
        AtomEncoder(4)(torch.full((3, 9), 5))


@pytest.mark.parametrize("p", [0.1, 0.5, 0.83])
@pytest.mark.parametrize("density", [0.05, 1])
def test_dropout_has_the_rate_scale_and_seed_of_stock(p, density):
    torch.manual_seed(0)
    x, layer = (torch.rand(900, 800) < density) * (torch.rand(900, 800) + 1), torch.nn.Linear(800, 3)
    with use_kernels():
        F.dropout(x, p)
        first, repeated, reseeded = (F.dropout(x, p) for _ in map(torch.manual_seed, (1, 1, 2)))
        mapped = layer(first)
        assert F.dropout(x, p, training=False) is x
    kept = first != 0
    assert torch.equal(first, repeated) and not torch.equal(first, reseeded)
    assert kept.sum() / (x != 0).sum() == pytest.approx(1 - p, abs=0.01)
    torch.testing.assert_close(first[kept], x[kept] / (1 - p))
    torch.testing.assert_close(mapped, layer(first), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("optimizer_class", [torch.optim.Adam, torch.optim.AdamW])
def test_fused_optimizer_step_matches_stock(optimizer_class):
    def train_layer():
        torch.manual_seed(0)
        layer = torch.nn.Linear(5, 3)
        optimizer = optimizer_class(layer.parameters(), lr=0.05, weight_decay=0.1)
        for _ in range(10):
            optimizer.zero_grad()
            layer(torch.randn(8, 5)).square().sum().backward()
            optimizer.step()
        return layer.weight, optimizer.param_groups[0]["fused"]

    with use_kernels():
        weight, fused = train_layer()
    assert fused
    torch.testing.assert_close(weight, train_layer()[0])


@pytest.mark.parametrize("p", [0.002, 0.1, 0.3, 0.5, 0.998])
def test_dropout_rate_is_not_rounded_to_one_byte(p):
    torch.manual_seed(0)
    with use_kernels():
        rate = (F.dropout(torch.ones(40_000, 100), p) == 0).double().mean()
    assert rate == pytest.approx(p, abs=4 * (p * (1 - p) / 4e6) ** 0.5)
