"""The operations on a deferred tensor that act on each row alone, or that select rows."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from grader.worker.kernels.deferred import defer, get_matrix_shape, is_pending, to_expression
from grader.worker.kernels.expressions import Product
from grader.worker.kernels.memo import cache_by_content, copy_to_numpy, is_plain_matrix, read_indices
from grader.worker.kernels.sparse import RowSelection, SparseMatrix

MAX_SELECTED_ROW_SHARE = 0.5
MAX_SELECTIONS = 2
RELU_FUNCTIONS = F.relu, torch.relu, Tensor.relu
ELEMENTWISE_FUNCTIONS = (
    *RELU_FUNCTIONS,
    *(F.leaky_relu, F.elu, F.gelu, F.silu),
    *(getattr(owner, name) for owner in (torch, Tensor) for name in ("tanh", "sigmoid")),
)
DIMENSION_FUNCTIONS = (
    *(getattr(owner, name) for owner in (F, torch, Tensor) for name in ("softmax", "log_softmax")),
    *(torch.argmax, Tensor.argmax),
)

_get_selection = cache_by_content(RowSelection)


def defer_row_function(function: Callable[..., Tensor], x: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    if not (is_pending(x) and (shape := get_matrix_shape(x))) or "out" in kwargs:
        return None
    is_in_place = kwargs.pop("inplace", False)
    args = tuple(map(_copy_if_tensor, args))
    kwargs = {name: _copy_if_tensor(value) for name, value in kwargs.items()}
    row_function = torch.relu if function in RELU_FUNCTIONS else lambda rows: function(rows, *args, **kwargs)
    # This also raises what the call itself would.
    sample = function(torch.empty((0, shape[1]), dtype=torch.float32), *args, **kwargs)
    return defer(to_expression(x).map_rows(row_function, sample), x if is_in_place else None)


def defer_dimension_function(function: Callable[..., Tensor], /, *args: Any, **kwargs: Any) -> Any:
    is_row_wise = kwargs.get("dim", args[1] if len(args) > 1 else None) in (1, -1)
    return defer_row_function(function, *args, **kwargs) if is_row_wise else None


def defer_layer_norm(function: Callable[..., Tensor], x: Any, normalized_shape: Any, **kwargs: Any) -> Any:
    return defer_row_function(function, x, normalized_shape, **kwargs) if len(normalized_shape) == 1 else None


def defer_row_scaling(_function: object, /, *factors: Any, **options: Any) -> Any:
    """Fold a constant column, such as edge weights, into the sparse matrix of a product."""
    if options or len(factors) != 2:
        return None
    x, scales = factors if is_pending(factors[0]) else factors[::-1]
    if not (is_pending(x) and isinstance(product := x.expression.simplify(), Product)):
        return None
    if not is_plain_matrix(scales) or scales.requires_grad or scales.shape != (product.shape[0], 1):
        return None
    x.is_operand, pattern = True, product.matrix.pattern
    values = product.matrix.values * copy_to_numpy(scales).ravel()[pattern.rows]
    return defer(Product(SparseMatrix(pattern, values), product.operand))


def select_rows(_function: object, x: Any, index: Any) -> Any:
    """Compute x[index] alone. After MAX_SELECTIONS, all rows of x are computed and shared."""
    if not is_pending(x) or x.selection_count >= MAX_SELECTIONS or not isinstance(index, Tensor):
        return None
    row_count = x.expression.shape[0]
    if index.dtype == torch.bool and index.shape == (row_count,):
        index = index.nonzero().ravel()
    indices = read_indices(index, row_count)
    if indices is None or len(indices) > MAX_SELECTED_ROW_SHARE * row_count:
        return None
    x.selection_count, x.is_operand = x.selection_count + 1, True
    return x.expression.evaluate(_get_selection(indices))


def index_select(function: object, /, *args: Any, **kwargs: Any) -> Any:
    return select_rows(function, args[0], args[2]) if len(args) == 3 and args[1] == 0 and not kwargs else None


def _copy_if_tensor(value: object) -> object:
    return value.clone() if isinstance(value, Tensor) else value


HANDLERS: dict[Callable[..., Any], Callable[..., Any]] = {
    **dict.fromkeys(ELEMENTWISE_FUNCTIONS, defer_row_function),
    **dict.fromkeys(DIMENSION_FUNCTIONS, defer_dimension_function),
    **dict.fromkeys((torch.mul, Tensor.mul), defer_row_scaling),
    **dict.fromkeys((torch.index_select, Tensor.index_select), index_select),
    F.layer_norm: defer_layer_norm,
    Tensor.__getitem__: select_rows,
}
