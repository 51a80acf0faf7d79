"""Code cannot tell a deferred tensor from the one that stock operations would have computed at once."""

import copy
import io
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from ogb.graphproppred.mol_encoder import AtomEncoder
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as gnn

from grader.worker.kernels import expressions
from tests.kernel_comparison import assert_matches_stock, deterministic, seeds, use_kernels

WIDTH, GRAPH_COUNT, GRAPH_SIZE = 4, 5, 6
NODE_COUNT = GRAPH_COUNT * GRAPH_SIZE


class ScaleGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return F.linear(x, torch.eye(WIDTH))

    @staticmethod
    def backward(ctx, gradient):
        return -2 * gradient


def edit_input_afterwards(layers, x, edges):
    x = x + 1
    output = layers["gcn"](x, edges)
    if not torch.is_grad_enabled():  # autograd refuses this edit on stock kernels
        x.data.zero_()
    return output


def edit_operand_afterwards(layers, x, edges):
    hidden = layers["linear"](x)
    output = F.dropout(hidden, 0.5)
    hidden += 1
    return output * hidden.tanh()


def stop_gradient(layers, x, edges):
    with torch.no_grad():
        constant = layers["linear"](x).relu()
    return layers["gcn"](constant, edges)


STEPS = {
    "linear": lambda layers, x, edges: layers["linear"](x),
    "bottleneck": lambda layers, x, edges: layers["bottleneck"](x),
    "layer_norm": lambda layers, x, edges: layers["layer_norm"](x),
    "batch_norm": lambda layers, x, edges: layers["batch_norm"](x),
    **{name: lambda layers, x, edges, name=name: layers[name](x, edges) for name in ("gcn", "sage", "gin")},
    "relu": lambda layers, x, edges: x.relu(),
    "relu_in_place": lambda layers, x, edges: F.relu(layers["linear"](x), inplace=True),
    "relu_dropout": lambda layers, x, edges: F.dropout(F.relu(layers["gcn"](x, edges)), 0.3),
    "leaky_relu": lambda layers, x, edges: F.leaky_relu(x, 0.2),
    "softmax_rows": lambda layers, x, edges: F.log_softmax(x, dim=1),
    "softmax_columns": lambda layers, x, edges: x.softmax(0),
    "dropout": lambda layers, x, edges: F.dropout(x, 0.25),
    "dropout_off": lambda layers, x, edges: F.dropout(x, 0.25, training=False),
    "dropout_in_place": lambda layers, x, edges: F.dropout(layers["linear"](x), 0.4, inplace=True),
    "residual": lambda layers, x, edges: x + F.dropout(layers["gcn"](x, edges).relu(), 0.5),
    "residual_in_place": lambda layers, x, edges: F.dropout(layers["linear"](x).relu(), 0.5).add_(x),
    "row_scaling": lambda layers, x, edges: torch.rand(NODE_COUNT, 1) * x,
    "custom_function": lambda layers, x, edges: ScaleGradient.apply(x),
    "edit_input_afterwards": edit_input_afterwards,
    "edit_operand_afterwards": edit_operand_afterwards,
    "stop_gradient": stop_gradient,
}
READOUTS = {
    "all": lambda x, batch: x,
    "indices": lambda x, batch: x[torch.randint(NODE_COUNT, (3,))],
    "negative_indices": lambda x, batch: x[torch.tensor([-1, 0])],
    "mask": lambda x, batch: x[torch.rand(NODE_COUNT) < 0.15],
    "index_select": lambda x, batch: x.index_select(0, torch.tensor([7, 2, 7])),
    "columns": lambda x, batch: x.index_select(1, torch.tensor([0])),
    "mean_pool": gnn.global_mean_pool,
    "add_pool": lambda x, batch: gnn.global_add_pool(x, batch, GRAPH_COUNT + 2),
    "pool_across_graphs": lambda x, batch: gnn.global_mean_pool(x, torch.randint(3, (NODE_COUNT,))),
}


def create_layers():
    torch.manual_seed(0)
    layers = nn.ModuleDict(
        {
            "encoder": AtomEncoder(WIDTH),
            "words": nn.Linear(600, WIDTH),
            "linear": nn.Linear(WIDTH, WIDTH),
            "bottleneck": nn.Sequential(nn.Linear(WIDTH, 2, bias=False), nn.Linear(2, WIDTH)),
            "layer_norm": nn.LayerNorm(WIDTH, eps=0.1),
            "batch_norm": nn.BatchNorm1d(WIDTH, eps=0.1),
            "gcn": gnn.GCNConv(WIDTH, WIDTH),
            "sage": gnn.SAGEConv(WIDTH, WIDTH),
            "gin": gnn.GINConv(nn.Linear(WIDTH, WIDTH), eps=-0.5),
        }
    )
    for parameter in layers.parameters():
        nn.init.uniform_(parameter, -0.6, 0.6)
    return layers


LAYERS = create_layers()


@settings(deterministic, max_examples=200)
@given(
    seeds,
    st.sampled_from(["atoms", "words", "dense"]),
    st.lists(st.sampled_from(list(STEPS)), max_size=5),
    st.lists(st.sampled_from(list(READOUTS)), min_size=1, max_size=3),
    st.sampled_from([torch.enable_grad, torch.enable_grad, torch.no_grad]),
)
def test_random_model_matches_stock(seed, source, steps, readouts, mode):
    def generate_outputs(layers):
        edges = torch.randint(GRAPH_SIZE, (2, 25)) + GRAPH_SIZE * torch.randint(GRAPH_COUNT, (25,))
        words = (torch.rand(NODE_COUNT, 600) < 0.01).float()
        with mode():
            x = {
                "atoms": lambda: layers["encoder"](torch.randint(2, (NODE_COUNT, 9)).cummin(1)[0]),
                "words": lambda: layers["words"](F.dropout(words, 0.2)),
                "dense": lambda: torch.randn(NODE_COUNT, WIDTH),
            }[source]()
            for step in steps:
                x = STEPS[step](layers, x, edges)
        for readout in readouts:  # outside of mode
            yield READOUTS[readout](x, torch.arange(NODE_COUNT) // GRAPH_SIZE)

    assert_matches_stock(LAYERS, generate_outputs, seed)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_output_keeps_the_weights_of_its_forward_pass(mode):
    def generate_outputs(layers):
        with mode():
            output = layers["layer_norm"](layers["linear"](layers["encoder"](torch.randint(2, (9, 9)))))
        for parameter in layers.parameters():
            parameter.data.add_(1)
        yield output.detach()

    assert assert_matches_stock(LAYERS, generate_outputs, 0) > 0


def test_training_follows_inference_on_the_same_inputs():
    def generate_outputs(layers):
        atoms, edges, index = torch.randint(2, (9, 9)), torch.randint(9, (2, 6)), torch.tensor([3, 1])
        for mode in (torch.inference_mode, torch.enable_grad):
            with mode():
                hidden = layers["encoder"](atoms)
                output = layers["gcn"](hidden, edges)
                hidden.sum()
                selected_rows = layers["linear"](output)[index]
            yield selected_rows

    assert assert_matches_stock(LAYERS, generate_outputs, 0) > 0


def save_and_load(tensor):
    torch.save(tensor, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()))


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize(
    "convert",
    [
        *(copy.deepcopy, save_and_load, torch.tensor, torch.as_tensor),
        lambda x: torch.tensor(x.numpy()),
        lambda x: torch.tensor(x.tolist()),
        lambda x: torch.stack(list(x)),
        lambda x: torch.tensor([len(x), *x.shape, x.dim(), len(repr(x)) > 50]),
        lambda x: x.argmax(dim=1)[torch.tensor([1])],
        lambda x: x.max(1).indices,
        lambda x: x.data,
    ],
)
def test_conversions_match_stock(convert):
    def generate_outputs(layers):
        with torch.no_grad():
            yield convert(layers["linear"](torch.randn(6, WIDTH)))

    assert_matches_stock(LAYERS, generate_outputs, 0)


def test_checkpointing_matches_stock():
    def compute_gradient(accelerate):
        layers = copy.deepcopy(LAYERS)
        with use_kernels(accelerate):
            hidden = layers["linear"](torch.ones(6, WIDTH))
            checkpoint(layers["bottleneck"], hidden, use_reentrant=True).sum().backward()
        return layers["linear"].weight.grad

    torch.testing.assert_close(compute_gradient(True), compute_gradient(False))


def test_gradient_of_a_bypassed_result_raises_instead_of_being_missing():
    with use_kernels():
        hidden = LAYERS["linear"](torch.ones(6, WIDTH))
        loss = hidden.relu()[torch.tensor([0])].sum()
        with pytest.raises(NotImplementedError):
            torch.autograd.grad(loss, hidden, allow_unused=True)


@pytest.mark.parametrize(("readout", "row_count"), [("index_select", 3), ("mean_pool", GRAPH_COUNT)])
def test_last_layer_runs_only_on_the_rows_that_are_read(readout, row_count):
    with (
        use_kernels(),
        mock.patch.object(expressions, "stock_linear", wraps=expressions.stock_linear) as linear,
    ):
        READOUTS[readout](
            LAYERS["linear"](torch.ones(NODE_COUNT, WIDTH)), torch.arange(NODE_COUNT) // GRAPH_SIZE
        ).sum()
    assert [len(call.args[0]) for call in linear.call_args_list] == [row_count]
