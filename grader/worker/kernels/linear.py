"""Linear layers, as expressions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from grader.worker.kernels import deferred
from grader.worker.kernels.expressions import stock_linear
from grader.worker.kernels.memo import is_plain_matrix


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    shape = deferred.get_matrix_shape(input)
    if (
        shape
        and shape[0] >= deferred.MIN_ROWS
        and is_plain_matrix(weight)
        and shape[1] == weight.shape[1]
        and is_valid_bias(bias, weight.shape[0])
    ):
        return deferred.defer(deferred.to_expression(input).project(weight).add_bias(bias))
    return stock_linear(input, weight, bias)


def is_valid_bias(bias: Tensor | None, width: int) -> bool:
    return bias is None or (bias.shape == (width,) and bias.dtype == torch.float32 and bias.is_cpu)


REPLACEMENTS: list[tuple[object, str, object]] = [(F, "linear", linear)]
