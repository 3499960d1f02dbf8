"""A masked network (MADE; Germain et al. 2015) with its units sorted by degree.

Every layer's units are divided, in order, among the same steps. A unit of step s sees the
previous layer's units up to step s, except that the first hidden layer sees only the inputs
*before* step s. So each weight matrix is block-triangular, and only its nonzero blocks are kept.

Activations are units×batch, which makes the units of a step or block contiguous in memory.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from zoo_core.nn.backbones import module_list

# A ReLU with a ceiling, so a rare extreme sample can't feed on itself to infinity.
LARGEST_ACTIVATION = 1e3
UNITS_IN_BLOCK = 64
MOST_BLOCKS = 8


def spread(count: int, parts: int) -> list[int]:
    """`count` as a sum of `parts` nearly equal numbers."""
    return [(part + 1) * count // parts - part * count // parts for part in range(parts)]


class Units:
    """How many of one layer's units belong to each step, block by block."""

    def __init__(self, in_step: Sequence[int], steps_in_block: Sequence[int]) -> None:
        cuts = pairwise(accumulate(steps_in_block, initial=0))
        self.in_step = [list(in_step[start:end]) for start, end in cuts]
        self.in_block = [sum(counts) for counts in self.in_step]
        self.blocks = [slice(*ends) for ends in pairwise(accumulate(self.in_block, initial=0))]
        self.total = sum(in_step)

    def degrees(self, block: int) -> Tensor:
        counts = self.in_step[block]
        return torch.tensor([step for step, count in enumerate(counts) for _ in range(count)])


class Block(nn.Module):
    """The weights into one block: from all earlier blocks, and then, masked, from its own."""

    def __init__(
        self, inputs: Units, outputs: Units, index: int, strict: bool, gain: float
    ) -> None:
        super().__init__()
        rows, columns = outputs.degrees(index)[:, None], inputs.degrees(index)
        self.rows, self.own = outputs.blocks[index], inputs.blocks[index]
        mask = (rows > columns if strict else rows >= columns).float()
        self.mask = nn.Buffer(mask, persistent=False)
        bound = gain * (self.own.start + mask.sum(1, keepdim=True)).clamp(min=1).rsqrt()
        self.weight = nn.Parameter((2 * torch.rand(len(rows), self.own.stop) - 1) * bound)
        self.masked()

    def masked(self) -> Tensor:
        """The weight, with any entry that an optimizer moved off zero put back.

        In place, because a masked copy would cost a pass over all of it, forward and backward.
        """
        self.weight.data[:, self.own].mul_(self.mask)
        return self.weight


class TriangularLinear(nn.Module):
    def __init__(self, inputs: Units, outputs: Units, strict: bool, gain: float) -> None:
        super().__init__()
        self.inputs, self.outputs = inputs, outputs
        self.blocks = module_list(
            Block(inputs, outputs, index, strict, gain) for index in range(len(inputs.blocks))
        )
        self.bias = nn.Parameter((2 * torch.rand(outputs.total) - 1) * gain / 10)

    def weights(self) -> list[tuple[Tensor, Tensor]]:
        """For each block, the weights from the earlier blocks and from its own."""
        return [
            (block.masked()[:, : block.own.start], block.weight[:, block.own])
            for block in self.blocks
        ]

    def forward(self, x: Tensor) -> Tensor:
        weights = [block.masked() for block in self.blocks]
        return _TriangularProduct.apply(self.blocks, x.contiguous(), self.bias, *weights)


class _TriangularProduct(torch.autograd.Function):
    """W x + b, written block by block into one buffer.

    Left to autograd, each block would allocate and then add a gradient the size of all of x.
    """

    @staticmethod
    def forward(
        ctx: Any, blocks: Sequence[Block], x: Tensor, bias: Tensor, *weights: Tensor
    ) -> Tensor:
        ctx.blocks = blocks
        ctx.save_for_backward(x, *weights)
        y = x.new_empty(len(bias), x.shape[1])
        for block, weight in zip(blocks, weights, strict=True):
            torch.mm(weight, x[: block.own.stop], out=y[block.rows])
        return y.add_(bias[:, None])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights = ctx.saved_tensors
        grad = grad.contiguous()
        grad_x, grad_weights = torch.zeros_like(x) if ctx.needs_input_grad[1] else None, []
        for block, weight in zip(ctx.blocks, weights, strict=True):
            rows = grad[block.rows]
            if grad_x is not None:
                grad_x[: block.own.stop].addmm_(weight.T, rows)
            grad_weights.append(rows @ x[: block.own.stop].T)
            grad_weights[-1][:, block.own].mul_(block.mask)
        return None, grad_x, grad.sum(1), *grad_weights


class MADE(nn.Module):
    """`per_element` outputs for each input, which depend only on the inputs of earlier steps."""

    def __init__(
        self, features: int, hidden: Sequence[int], per_element: int, steps: int, context: int
    ) -> None:
        super().__init__()
        steps = min(steps, features, *hidden)
        narrowest = min(features, *hidden) if hidden else features
        blocks = max(1, min(narrowest // UNITS_IN_BLOCK, MOST_BLOCKS, steps))
        in_step = [spread(width, steps) for width in (features, *hidden)]
        in_step.append([count * per_element for count in in_step[0]])
        units = [Units(counts, spread(steps, blocks)) for counts in in_step]
        self.per_element = per_element
        # The last layer starts at zero, which makes the flow start as the identity.
        self.layers = module_list(
            TriangularLinear(*pair, strict=depth == 0, gain=float(depth < len(hidden)))
            for depth, pair in enumerate(pairwise(units))
        )
        self.embed = nn.Linear(context, units[1].total, bias=False) if context else None

    def forward(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        """The D×P×batch parameters, and the hidden activations."""
        h, hidden = self.layers[0](x), []
        if self.embed is not None:
            h = h + self.embed(context).T
        for layer in self.layers[1:]:
            hidden.append(F.hardtanh(h, 0, LARGEST_ACTIVATION))
            h = layer(hidden[-1])
        return h.unflatten(0, (len(x), self.per_element)), hidden
