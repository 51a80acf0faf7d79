"""GINConv's sum over a node and its neighbors, as one sparse product."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn import GINConv

from grader.worker.kernels import deferred
from grader.worker.kernels.expressions import Product
from grader.worker.kernels.gcn import is_plain_sum
from grader.worker.kernels.memo import cache_by_content, read_edges
from grader.worker.kernels.sparse import SparseMatrix, SparsityPattern

_stock_forward = GINConv.forward


def run_gin_conv(self: GINConv, x: Any, edge_index: Any, size: Any = None) -> Tensor:
    is_standard = type(self) is GINConv and is_plain_sum(self) and size is None and not self.eps.requires_grad
    shape = deferred.get_matrix_shape(x) if is_standard and self.eps.dtype == torch.float32 else None
    if not shape or (edges := read_edges(edge_index, shape[0])) is None:
        return _stock_forward(self, x, edge_index, size)
    matrix = _build_matrix(edges, shape[0], 1 + float(self.eps))
    return self.nn(deferred.defer(Product(matrix, deferred.to_expression(x))))


@cache_by_content
def _build_matrix(edges: np.ndarray, node_count: int, loop_weight: float) -> SparseMatrix:
    sources, targets = (np.concatenate([nodes, np.arange(node_count)]) for nodes in edges)
    values = np.repeat([1, loop_weight], [edges.shape[1], node_count])
    return SparseMatrix(SparsityPattern(targets, sources, (node_count, node_count)), values)


REPLACEMENTS: list[tuple[object, str, object]] = [(GINConv, "forward", run_gin_conv)]
