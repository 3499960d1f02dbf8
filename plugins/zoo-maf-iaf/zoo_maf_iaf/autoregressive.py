"""The layer yᵢ = T(xᵢ; network(x₁ … xᵢ₋₁)): parallel one way, sequential and exact the other."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from zoo_core.nn.bijections import Bijection, Mapped
from zoo_core.nn.elementwise import Elementwise
from zoo_maf_iaf.made import MADE
from zoo_maf_iaf.sweep import Direction, solve, solve_transposed


class MaskedAutoregressive(Bijection):
    """The network reads the data side, so densities are parallel and sampling is sequential."""

    def __init__(self, made: MADE, transform: Elementwise) -> None:
        super().__init__()
        self.made = made
        self.do: Direction = transform.forward
        self.undo: Direction = transform.inverse

    def parallel(self, x: Tensor, /, context: Tensor | None = None) -> Mapped:
        x = x.T.contiguous()
        y, log_slope = self.do(x, self.made(x, context)[0])
        return y.T, log_slope.sum(0)

    def sequential(self, y: Tensor, /, context: Tensor | None = None) -> Mapped:
        y = y.T.contiguous()
        with torch.inference_mode():  # It halves the cost of each of the many small operations.
            solution, values = solve(self.made, self.undo, y, context)
        if torch.is_grad_enabled():
            # With the solution known, one parallel pass ties it to the weights.
            parameters, hidden = self.made(solution.clone(), context)
        else:
            parameters, hidden = values[-1].view(len(y), self.made.per_element, -1), []
        x, log_slope = _Implicit.apply(self, hidden, y, parameters)
        return x.T, log_slope.sum(0)

    forward, inverse = parallel, sequential


class InverseAutoregressive(MaskedAutoregressive):
    """The network reads the noise side, so sampling is parallel and densities are sequential."""

    def __init__(self, made: MADE, transform: Elementwise) -> None:
        super().__init__(made, transform)
        self.do, self.undo = transform.inverse, transform.forward

    forward, inverse = MaskedAutoregressive.sequential, MaskedAutoregressive.parallel


class _Implicit(torch.autograd.Function):
    """x = undo(y, parameters), where the parameters themselves depend on x.

    By the implicit function theorem, the gradient is that of `undo` alone, once the gradient of x
    includes its effect on later elements. No step of the solve is recorded.
    """

    @staticmethod
    def forward(
        ctx: Any, layer: MaskedAutoregressive, hidden: list[Tensor], y: Tensor, parameters: Tensor
    ) -> Mapped:
        ctx.layer, ctx.hidden = layer, hidden
        ctx.save_for_backward(y, parameters)
        return layer.undo(y, parameters)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_x: Tensor, grad_log_slope: Tensor) -> tuple[Tensor | None, ...]:
        inputs = [tensor.detach().requires_grad_() for tensor in ctx.saved_tensors]
        with torch.enable_grad():
            x, log_slope = ctx.layer.undo(*inputs)
        # `undo` is elementwise, so one pass gives every element's own derivatives.
        slope, sensitivity = torch.autograd.grad(x, inputs, torch.ones_like(x), retain_graph=True)
        grad_y, grad_parameters = torch.autograd.grad(
            log_slope, inputs, grad_log_slope, materialize_grads=True
        )
        grad_parameters = grad_parameters.contiguous()
        total = grad_x.clone(memory_format=torch.contiguous_format)
        with torch.inference_mode():
            solve_transposed(ctx.layer.made, ctx.hidden, total, grad_parameters, sensitivity)
        return None, None, grad_y + slope * total, grad_parameters
