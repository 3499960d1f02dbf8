"""A masked network (MADE; Germain et al. 2015) with its units sorted by degree.

Every layer's units are divided, in order, among the same steps. A unit of step s sees the
previous layer's units up to step s, except that the first hidden layer sees only the inputs
*before* step s. So each weight matrix is block-triangular, and only its nonzero blocks are kept.

Activations are units×batch, which makes the units of a step or block contiguous in memory.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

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
    """The weights into one block: from all earlier blocks, and masked from its own."""

    def __init__(self, inputs: Units, outputs: Units, index: int, strict: bool, gain: float) -> None:
        super().__init__()
        rows, columns = outputs.degrees(index)[:, None], inputs.degrees(index)
        self.columns = inputs.blocks[index]
        mask = (rows > columns if strict else rows >= columns).float()
        self.mask = nn.Buffer(mask, persistent=False)
        bound = gain * (self.columns.start + mask.sum(1, keepdim=True)).clamp(min=1).rsqrt()
        self.earlier = nn.Parameter((2 * torch.rand(len(rows), self.columns.start) - 1) * bound)
        self.own = nn.Parameter((2 * torch.rand(mask.shape) - 1) * bound * mask)

    def masked(self) -> Tensor:
        return self.own * self.mask


class TriangularLinear(nn.Module):
    def __init__(self, inputs: Units, outputs: Units, strict: bool, gain: float) -> None:
        super().__init__()
        self.inputs, self.outputs = inputs, outputs
        self.blocks = nn.ModuleList(
            Block(inputs, outputs, index, strict, gain) for index in range(len(inputs.blocks))
        )
        self.bias = nn.Parameter((2 * torch.rand(outputs.total) - 1) * gain / 10)

    def weights(self) -> list[tuple[Tensor, Tensor]]:
        return [(block.earlier, block.masked()) for block in self.blocks]

    def forward(self, x: Tensor) -> Tensor:
        weights = [weight for pair in self.weights() for weight in pair]
        return _TriangularProduct.apply(self, x.contiguous(), self.bias, *weights)


class _TriangularProduct(torch.autograd.Function):
    """W x + b, written block by block into one buffer.

    Left to autograd, each block would allocate and then add a gradient the size of all of x.
    """

    @staticmethod
    def forward(ctx, layer: TriangularLinear, x: Tensor, bias: Tensor, *weights: Tensor) -> Tensor:
        ctx.spans = [
            (rows, columns)
            for rows, own in zip(layer.outputs.blocks, layer.inputs.blocks, strict=True)
            for columns in (slice(own.start), own)
        ]
        ctx.save_for_backward(x, *weights)
        y = bias[:, None].repeat(1, x.shape[1])
        for (rows, columns), weight in zip(ctx.spans, weights, strict=True):
            y[rows].addmm_(weight, x[columns])
        return y

    @staticmethod
    def backward(ctx, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights = ctx.saved_tensors
        grad = grad.contiguous()
        grad_x = None
        if ctx.needs_input_grad[1]:
            grad_x = torch.zeros_like(x)
            for (rows, columns), weight in zip(ctx.spans, weights, strict=True):
                grad_x[columns].addmm_(weight.T, grad[rows])
        grad_weights = (grad[rows] @ x[columns].T for rows, columns in ctx.spans)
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
        self.layers = nn.ModuleList(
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
