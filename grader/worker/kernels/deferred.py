"""A tensor that stands for an expression, which is evaluated when an operation without a handler reads it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from grader.worker.kernels.expressions import Constant, Expression, SparseConstant
from grader.worker.kernels.memo import is_plain_matrix
from grader.worker.kernels.sparse_inputs import get_sparse_form

CPU = torch.device("cpu")
MIN_ROWS = 256  # below it, deferring costs more than it saves
METADATA_FUNCTIONS = {
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.is_floating_point),
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "layout", "is_cuda")),
}
GRADIENT_OBSERVERS = {Tensor.register_hook, Tensor.retain_grad, torch.autograd.grad, torch.autograd.backward}
# A handler takes the torch function and its arguments. It returns None if its preconditions do not hold.
HANDLERS: dict[Callable[..., Any], Callable[..., Tensor | None]] = {}

_is_in_function = ContextVar("is_in_function", default=False)
_stock_apply = vars(torch.autograd.Function)["apply"].__func__


class DeferredTensor(Tensor):
    expression: Expression
    autograd_mode: tuple[bool, bool, bool]  # in which the expression was built
    exposed: Tensor | None = None  # the value as other code received it, and may have changed it since
    is_operand = False  # of another expression
    selection_count = 0

    def expose(self) -> Tensor:
        if self.exposed is None:
            if self.autograd_mode != _get_autograd_mode():
                is_grad_enabled, is_inference, _ = self.autograd_mode
                with (
                    torch.inference_mode(is_inference),
                    torch.set_grad_enabled(is_grad_enabled),
                    torch.autocast("cpu", enabled=False),
                ):
                    return self.expose()
            value = self.expression.evaluate()
            self.exposed = value.clone() if self.is_operand else value  # the receiver may change it in place
            del self.expression  # and with it the intermediate results
        return self.exposed

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in METADATA_FUNCTIONS and args[0].exposed is None:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if func in HANDLERS and (result := HANDLERS[func](func, *args, **kwargs)) is not None:
            return result
        expose = _expose_for_gradient if func in GRADIENT_OBSERVERS else cls.expose
        args, kwargs = tree_map_only(cls, expose, (args, kwargs))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Handle the few callers that skip __torch_function__, such as torch.tensor.

        Autograd has run already.
        """
        args, kwargs = tree_map_only(cls, _expose_without_gradient, (args, kwargs or {}))
        return func(*args, **kwargs)


def defer(expression: Expression, target: Any = None) -> Tensor:
    """Return a tensor for expression. target is the pending tensor that an in-place operation changes."""
    if target is not None:
        target.expression, target.is_operand = expression, False
        return target
    if expression.shape[0] < MIN_ROWS or _is_in_function.get():
        return expression.evaluate()
    tensor = Tensor._make_wrapper_subclass(
        DeferredTensor, expression.shape, dtype=expression.dtype, device=CPU
    )
    tensor.expression, tensor.autograd_mode = expression, _get_autograd_mode()
    return tensor


def is_pending(value: object) -> bool:
    """Return whether value is a DeferredTensor on whose expression another can be built."""
    return (
        type(value) is DeferredTensor
        and value.exposed is None
        and value.autograd_mode == _get_autograd_mode()
        and not torch._C._are_functorch_transforms_active()
    )


def get_matrix_shape(value: Any) -> tuple[int, ...] | None:
    """Return the shape of value if to_expression accepts it, or else None."""
    if is_pending(value):
        return value.expression.shape if value.expression.dtype == torch.float32 else None
    value = expose_if_deferred(value)
    return value.shape if is_plain_matrix(value) else None


def to_expression(tensor: Any) -> Expression:
    """Return an expression for the present value of tensor."""
    if is_pending(tensor):
        tensor.is_operand = True
        return tensor.expression.simplify()
    tensor = expose_if_deferred(tensor)
    matrix = get_sparse_form(tensor)
    return SparseConstant(matrix) if matrix else Constant(tensor.clone())


def expose_if_deferred(value: Any) -> Any:
    return value.expose() if type(value) is DeferredTensor else value


def _get_autograd_mode() -> tuple[bool, bool, bool]:
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")


def _expose_for_gradient(tensor: DeferredTensor) -> Tensor:
    if tensor.is_operand:
        raise NotImplementedError("The fast kernels do not keep the gradient of an intermediate result.")
    return tensor.expose()


def _expose_without_gradient(tensor: DeferredTensor) -> Tensor:
    if tensor.autograd_mode[0]:
        raise NotImplementedError("The fast kernels cannot pass a gradient through this operation.")
    return tensor.expose()


def _apply_function(cls: type, *args: Any, **kwargs: Any) -> Any:
    """Function.apply skips __torch_function__, so its inputs and outputs must not be deferred."""
    args = tuple(map(expose_if_deferred, args))
    kwargs = {name: expose_if_deferred(value) for name, value in kwargs.items()}
    token = _is_in_function.set(True)
    try:
        return _stock_apply(cls, *args, **kwargs)
    finally:
        _is_in_function.reset(token)


REPLACEMENTS: list[tuple[object, str, object]] = [
    (torch.autograd.Function, "apply", classmethod(_apply_function))
]
