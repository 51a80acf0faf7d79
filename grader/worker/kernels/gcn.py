"""GCN propagation, as one sparse product."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn import GCNConv, MessagePassing, aggr
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from grader.worker.kernels import deferred
from grader.worker.kernels.adjacency import read_entries
from grader.worker.kernels.expressions import Product
from grader.worker.kernels.linear import is_valid_bias
from grader.worker.kernels.memo import (
    TensorCache,
    cache_by_content,
    copy_to_numpy,
    is_plain_matrix,
    read_edges,
)
from grader.worker.kernels.sparse import SparseMatrix, SparsityPattern

STAGES = ("propagate", "message", "aggregate", "message_and_aggregate")
HOOK_ATTRIBUTES = [f"_{stage}_forward{suffix}_hooks" for stage in STAGES for suffix in ("", "_pre")]

_stock_gcn_forward = GCNConv.forward
_propagation_matrices: TensorCache[SparseMatrix] = TensorCache()


def run_gcn_conv(self: GCNConv, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
    if edge_weight is None and (shape := deferred.get_matrix_shape(x)) and _is_standard_gcn(self):
        if self._cached_edge_index:  # cached=True reuses the first graph, whatever edge_index is now
            matrix = _propagation_matrices.get(self._cached_edge_index[0])
        else:
            matrix = get_propagation_matrix(edge_index, shape[0])
        if matrix and matrix.pattern.shape[0] == shape[0]:
            if not self.cached or self._cached_edge_index:
                return deferred.defer(
                    Product(matrix, deferred.to_expression(self.lin(x))).add_bias(self.bias)
                )
            output = _stock_gcn_forward(self, x, edge_index)  # this fills the layer's own cache
            if is_plain_matrix(self._cached_edge_index[0], torch.int64):
                _propagation_matrices.put(self._cached_edge_index[0], matrix)
            return output
    return _stock_gcn_forward(self, x, edge_index, edge_weight)


def is_plain_sum(layer: MessagePassing) -> bool:
    """Return whether layer sums its messages at their targets, with nothing that observes or changes them."""
    return (
        type(layer.aggr_module) is aggr.SumAggregation
        and layer.flow == "source_to_target"
        and not (layer.explain or any(getattr(layer, name) for name in HOOK_ATTRIBUTES))
    )


def _is_standard_gcn(layer: GCNConv) -> bool:
    return (
        type(layer) is GCNConv
        and is_plain_sum(layer)
        and layer.normalize
        and layer.add_self_loops
        and not layer.improved
        and is_valid_bias(layer.bias, layer.out_channels)
    )


def get_propagation_matrix(edge_index: Tensor, node_count: int) -> SparseMatrix | None:
    """Return D^-1/2 (A + I) D^-1/2.

    For an edge list, each node has exactly one self-loop, even if A has some.
    """
    if not is_plain_matrix(edge_index, torch.int64):
        entries = read_entries(edge_index)
        return _normalize_adjacency(*entries) if entries and entries[3] == (node_count, node_count) else None
    if matrix := _propagation_matrices.get(edge_index):
        return matrix
    if (edges := read_edges(edge_index, node_count)) is None:
        return None
    source, target = edges
    is_symmetric = np.array_equal(source[::2], target[1::2]) and np.array_equal(source[1::2], target[::2])
    is_not_loop, loops = source != target, np.arange(node_count)
    source, target = (
        np.concatenate([source[is_not_loop], loops]),
        np.concatenate([target[is_not_loop], loops]),
    )
    scale = 1 / np.sqrt(np.bincount(target), dtype=np.float32)
    matrix = SparseMatrix(
        SparsityPattern(target, source, (node_count, node_count)), scale[source] * scale[target], is_symmetric
    )
    return _propagation_matrices.put(edge_index, matrix)


@cache_by_content
def _normalize_adjacency(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
) -> SparseMatrix:
    """Normalize a sparse adj_t with PyG's function, which adds to existing self-loops in this layout."""
    indices = torch.from_numpy(np.stack([rows, columns]))
    adjacency = torch.sparse_coo_tensor(
        indices, torch.tensor(values), shape, check_invariants=True
    ).coalesce()
    normalized = gcn_norm(adjacency, None, shape[0])[0].coalesce()
    rows, columns = copy_to_numpy(normalized.indices())
    return SparseMatrix(SparsityPattern(rows, columns, shape), copy_to_numpy(normalized.values()))


REPLACEMENTS: list[tuple[object, str, object]] = [(GCNConv, "forward", run_gcn_conv)]
