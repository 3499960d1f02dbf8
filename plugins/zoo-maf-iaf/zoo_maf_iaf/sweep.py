"""Inverting an autoregressive layer with the arithmetic of a single forward pass.

A unit is computed once, in the step where its last input becomes known. What earlier blocks
contribute is one large product for each block, which leaves each step a few small ones. The
gradient of the inverse is the same triangular solve, transposed and run backwards.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from zoo_maf_iaf.made import LARGEST_ACTIVATION, MADE

Direction = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def solve(
    made: MADE, undo: Direction, y: Tensor, context: Tensor | None
) -> tuple[Tensor, list[Tensor]]:
    """The x, as D×batch, with x = undo(y, made(x)); and each layer's output on the way."""
    batch, layers = y.shape[1], list(made.layers)
    x = torch.zeros_like(y, memory_format=torch.contiguous_format)
    values = [x] + [layer.bias[:, None].repeat(1, batch) for layer in layers]
    if made.embed is not None:
        values[1] += made.embed(context).T
    parameters = values[-1].view(len(x), made.per_element, batch)
    weights = [layer.weights() for layer in layers]
    features = layers[0].inputs
    for block, span in enumerate(features.blocks):
        stages = []
        for depth, layer in enumerate(layers):
            earlier, own = weights[depth][block]
            columns, sizes = layer.inputs.blocks[block], layer.outputs.in_step[block]
            rows = values[depth + 1][layer.outputs.blocks[block]]
            rows.addmm_(earlier, values[depth][: columns.start])
            # Units of later steps hold unfinished sums here, which the mask multiplies by zero.
            stages.append((rows.split(sizes), own.split(sizes), values[depth][columns]))
        *hidden, (outputs, last_weights, last_inputs) = stages
        pieces = (tensor[span].split(features.in_step[block]) for tensor in (x, y, parameters))
        for step, (x_step, y_step, parameters_step) in enumerate(zip(*pieces, strict=True)):
            for units, unit_weights, inputs in hidden:
                units[step].addmm_(unit_weights[step], inputs).clamp_(0, LARGEST_ACTIVATION)
            outputs[step].addmm_(last_weights[step], last_inputs)
            x_step.copy_(undo(y_step, parameters_step)[0])
    return x, values[1:]


def solve_transposed(
    made: MADE, hidden: list[Tensor], grad_x: Tensor, grad_parameters: Tensor, sensitivity: Tensor
) -> Tensor:
    """The total gradient of x, when each xᵢ also acts through the parameters of later ones.

    `grad_x` and `grad_parameters` hold the direct gradients and are overwritten. `sensitivity`
    is ∂xᵢ/∂(its own parameters), as D×P×batch.
    """
    layers = list(made.layers)
    grads = [grad_x, *map(torch.zeros_like, hidden), grad_parameters.flatten(0, 1)]
    gates = [((h > 0) & (h < LARGEST_ACTIVATION)).to(h.dtype) for h in hidden]
    weights = [layer.weights() for layer in layers]
    features = layers[0].inputs
    for block, span in reversed(list(enumerate(features.blocks))):
        stages = []
        for depth, layer in enumerate(layers):
            columns, sizes = layer.inputs.blocks[block], layer.inputs.in_step[block]
            gate = gates[depth - 1][columns].split(sizes) if depth else ()
            above = grads[depth + 1][layer.outputs.blocks[block]]
            own = weights[depth][block][1].T.contiguous()
            stages.append((grads[depth][columns].split(sizes), own.split(sizes), above, gate))
        (x_steps, first_weights, first_above, _), *later = stages
        wide, local, direct = (
            tensor[span].split(features.in_step[block])
            for tensor in (grad_x[:, None], sensitivity, grad_parameters)
        )
        later.reverse()
        for step in reversed(range(len(x_steps))):
            x_steps[step].addmm_(first_weights[step], first_above)
            direct[step].addcmul_(local[step], wide[step])
            for units, unit_weights, above, gate in later:
                units[step].addmm_(unit_weights[step], above).mul_(gate[step])
        for depth, layer in enumerate(layers):
            above = grads[depth + 1][layer.outputs.blocks[block]]
            grads[depth][: layer.inputs.blocks[block].start].addmm_(
                weights[depth][block][0].T, above
            )
    return grad_x
