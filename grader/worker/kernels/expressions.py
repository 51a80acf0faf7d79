"""Matrix expressions that have not been computed yet, and the algebra that makes them cheaper.

A loss reads few rows of a node model's output, so only those rows and their dependencies are computed.
Pooling commutes with linear maps, so the last layer of a graph model runs on graphs instead of nodes.

An expression owns its tensors: nothing else may change them before it is evaluated.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from grader.worker.kernels.sparse import RowSelection, SparseMatrix, SparsityPattern, get_shared_pattern

SPARSE_ENTRY_COST = 6  # of a multiplication in a sparse product, in those of a dense product

RowFunction = Callable[[Tensor], Tensor]  # each output row depends on one input row

stock_linear = F.linear


class Aggregation(NamedTuple):
    """Adds weights[i] times input row i to output row groups[i]."""

    groups: np.ndarray
    weights: np.ndarray
    group_count: int

    def to_matrix(self) -> SparseMatrix:
        shape = self.group_count, len(self.groups)
        return SparseMatrix(SparsityPattern(self.groups, np.arange(shape[1]), shape), self.weights)


class Expression:
    """A subclass implements `compute`, and overrides each rewriting method that it can do more cheaply."""

    dtype = torch.float32
    shape: tuple[int, ...]
    value: Tensor | None = None  # all rows, once they have been computed

    def compute(self, selection: RowSelection | None) -> Tensor:
        """Return a new tensor with the selected rows (None: all)."""
        raise NotImplementedError

    def evaluate(self, selection: RowSelection | None = None) -> Tensor:
        if selection and self.value is not None:
            return self.value.index_select(0, torch.from_numpy(selection.indices))
        if selection:
            return self.compute(selection)
        if self.value is None:
            self.value = self.compute(None)
        return self.value

    def simplify(self) -> "Expression":
        """Return the expression to build on, so that no rewriting repeats work that is done."""
        return self if self.value is None else Constant(self.value)

    def project(self, weight: Tensor) -> "Expression":
        """Return self @ weight.T, with a copy of weight."""
        return Linear(self, weight.clone())

    def aggregate(self, aggregation: Aggregation) -> "Expression":
        return Product(aggregation.to_matrix(), self)

    def add_bias(self, bias: Tensor | None) -> "Expression":
        """Return self + a copy of bias. Nothing else may refer to self."""
        return self if bias is None else Biased(self, bias.clone())

    def map_rows(self, function: RowFunction, sample: Tensor) -> "Expression":
        """Return function(self). sample is an output of function, for its rows' shape and dtype."""
        return RowWise(self, function, sample)


class Constant(Expression):
    def __init__(self, value: Tensor) -> None:
        self.value, self.shape = value, value.shape


class SparseConstant(Expression):
    def __init__(self, matrix: SparseMatrix) -> None:
        self.matrix, self.shape = matrix, matrix.pattern.shape

    def compute(self, selection: RowSelection | None) -> Tensor:
        matrix = self.matrix.select_rows(selection, False)[0] if selection else self.matrix
        positions = torch.from_numpy(matrix.pattern.rows * self.shape[1] + matrix.pattern.columns)
        dense = torch.zeros(matrix.pattern.shape, dtype=torch.float32)
        return dense.put_(positions, torch.from_numpy(matrix.values))

    def project(self, weight: Tensor) -> Expression:
        return Product(self.matrix, Constant(weight.t().clone(memory_format=torch.contiguous_format)))


class Linear(Expression):
    def __init__(self, operand: Expression, weight: Tensor) -> None:
        self.operand, self.weight, self.shape = operand, weight, (operand.shape[0], weight.shape[0])

    def compute(self, selection: RowSelection | None) -> Tensor:
        return stock_linear(self.operand.evaluate(selection), self.weight)

    def aggregate(self, aggregation: Aggregation) -> Expression:
        if aggregation.group_count >= self.shape[0]:
            return super().aggregate(aggregation)
        return Linear(self.operand.simplify().aggregate(aggregation), self.weight)


class Product(Expression):
    def __init__(self, matrix: SparseMatrix, operand: Expression) -> None:
        self.matrix, self.operand, self.shape = matrix, operand, (matrix.pattern.shape[0], operand.shape[1])

    def compute(self, selection: RowSelection | None) -> Tensor:
        if not selection:
            return self.matrix.multiply(self.operand.evaluate())
        submatrix, operand_selection = self.matrix.select_rows(selection, self.operand.value is None)
        return submatrix.multiply(self.operand.evaluate(operand_selection))

    def project(self, weight: Tensor) -> Expression:
        (row_count, column_count), (output_width, input_width) = self.matrix.pattern.shape, weight.shape
        dense_saving = (row_count - column_count) * input_width * output_width
        sparse_saving = SPARSE_ENTRY_COST * len(self.matrix.values) * (input_width - output_width)
        if dense_saving + sparse_saving <= 0:
            return super().project(weight)
        return type(self)(self.matrix, self.operand.simplify().project(weight))

    def aggregate(self, aggregation: Aggregation) -> Expression:
        pattern, (groups, weights, group_count) = self.matrix.pattern, aggregation
        entry_groups, entry_weights = groups[pattern.rows], weights[pattern.rows] * self.matrix.values
        column_groups = np.zeros(pattern.shape[1], np.int64)
        column_groups[pattern.columns] = entry_groups
        if np.array_equal(column_groups[pattern.columns], entry_groups):  # as when pooling a batch of graphs
            column_weights = np.bincount(pattern.columns, entry_weights, pattern.shape[1])
            return self.operand.simplify().aggregate(Aggregation(column_groups, column_weights, group_count))
        merged_pattern = get_shared_pattern(entry_groups, pattern.columns, (group_count, pattern.shape[1]))
        return Product(SparseMatrix(merged_pattern, entry_weights), self.operand)


class Gather(Product):
    """Each row is a copy of a row of operand, so a row function can run on the fewer rows of operand."""

    def add_bias(self, bias: Tensor | None) -> Expression:
        return Gather(self.matrix, self.operand.add_bias(bias))

    def map_rows(self, function: RowFunction, sample: Tensor) -> Expression:
        if sample.ndim != 2 or sample.dtype != self.dtype or self.operand.shape[0] > self.shape[0]:
            return super().map_rows(function, sample)
        return Gather(self.matrix, self.operand.simplify().map_rows(function, sample))


class Biased(Expression):
    """operand + outer(row_scales, bias), where nothing else refers to operand.

    row_scales defaults to ones.
    """

    def __init__(self, operand: Expression, bias: Tensor, row_scales: np.ndarray | None = None) -> None:
        self.operand, self.bias, self.row_scales, self.shape = operand, bias, row_scales, operand.shape

    def compute(self, selection: RowSelection | None) -> Tensor:
        if self.row_scales is None:
            return self.operand.compute(selection).add_(self.bias)
        row_scales = self.row_scales[selection.indices] if selection else self.row_scales
        return self.operand.compute(selection).addr_(torch.from_numpy(row_scales).float(), self.bias)

    def aggregate(self, aggregation: Aggregation) -> Expression:
        weights = aggregation.weights if self.row_scales is None else aggregation.weights * self.row_scales
        row_scales = np.bincount(aggregation.groups, weights, aggregation.group_count)
        return Biased(self.operand.aggregate(aggregation), self.bias, row_scales)


class RowWise(Expression):
    def __init__(self, operand: Expression, function: RowFunction, sample: Tensor) -> None:
        self.operand, self.function = operand, function
        self.shape, self.dtype = (operand.shape[0], *sample.shape[1:]), sample.dtype

    def compute(self, selection: RowSelection | None) -> Tensor:
        return self.function(self.operand.evaluate(selection))


class Scaled(Expression):
    def __init__(self, operand: Expression, scale: float) -> None:
        self.operand, self.scale, self.shape = operand, scale, operand.shape

    def compute(self, selection: RowSelection | None) -> Tensor:
        return self.operand.evaluate(selection) * self.scale

    def project(self, weight: Tensor) -> Expression:
        return Linear(self.operand, weight * self.scale)


class Masked(Expression):
    """Only a Scaled refers to it, so no other code can change the output that its backward pass reads."""

    def __init__(self, operand: Expression, is_kept: np.ndarray) -> None:
        self.operand, self.is_kept, self.shape = operand, is_kept, operand.shape

    def compute(self, selection: RowSelection | None) -> Tensor:
        mask = create_mask(self.is_kept[selection.indices] if selection else self.is_kept)
        operand = self.operand.simplify()
        if isinstance(operand, RowWise) and operand.function is torch.relu:
            relu_input = operand.operand.simplify()
            if isinstance(relu_input, Biased | Linear | Product):
                # The ReLU comes last, and its gradient is zero wherever the mask is. So autograd need not
                # see the mask, and both run in place, on a tensor that no backward pass reads.
                output = relu_input.compute(selection)
                output.detach().mul_(mask)
                return output.relu_()
        return operand.evaluate(selection) * mask


def create_mask(is_kept: np.ndarray) -> Tensor:
    return torch.from_numpy(is_kept.view(np.uint8)).float()  # from bool, the conversion is far slower
