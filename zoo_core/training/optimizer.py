"""Fused AdamW that clips, and skips a non-finite gradient, without asking the host."""

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from zoo_core.recipe import Recipe


class Optimizer:
    """Calls torch's functional AdamW: its classes import the compiler, which takes a second."""

    def __init__(self, model: nn.Module, recipe: Recipe) -> None:
        self.recipe = recipe
        self.parameters = [p for p in model.parameters() if p.requires_grad and p.numel()]
        self.device = self.parameters[0].device
        self.lr = torch.zeros((), device=self.device)
        self.moments = [torch.zeros_like(p) for p in self.parameters]
        self.squares = [torch.zeros_like(p) for p in self.parameters]
        self.counts = [torch.zeros((), device=self.device) for _ in self.parameters]

    def state(self) -> dict[str, Tensor]:
        lists = {"moment": self.moments, "square": self.squares, "count": self.counts}
        return {f"{name}.{i}": t for name, tensors in lists.items() for i, t in enumerate(tensors)}

    @torch.no_grad()
    def step(self) -> Tensor:
        """Update from the gradients and clear them. Returns 1 if they weren't finite, else 0."""
        recipe = self.recipe
        grads = {i: p.grad for i, p in enumerate(self.parameters) if p.grad is not None}
        norm = _total_norm(list(grads.values()))
        skipped = (~norm.isfinite()).float()
        # The fused kernel divides by this as it reads, which saves clipping its own pass.
        excess = (norm / recipe.clip).clamp(min=1) if recipe.clip else None
        if self.device.type == "mps":  # Its kernel neither divides nor skips.
            for grad in grads.values():
                grad.copy_(torch.where(skipped > 0, 0, grad if excess is None else grad / excess))
            excess = None
        decayed = {i for i in grads if recipe.weight_decay and self.parameters[i].ndim > 1}
        for group, decay in (
            (sorted(decayed), recipe.weight_decay),
            (sorted(grads.keys() - decayed), 0.0),
        ):
            if not group:
                continue
            adamw(
                [self.parameters[i] for i in group],
                [grads[i] for i in group],
                [self.moments[i] for i in group],
                [self.squares[i] for i in group],
                [],
                [self.counts[i] for i in group],
                fused=True,
                grad_scale=excess,
                found_inf=None if self.device.type == "mps" else skipped,
                amsgrad=False,
                beta1=0.9,
                beta2=recipe.beta2,
                lr=self.lr,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )
        for parameter in self.parameters:
            parameter.grad = None
        return skipped


def _total_norm(grads: list[Tensor]) -> Tensor:
    if not grads[0].is_cpu:
        return nn.utils.get_total_norm(grads)
    # On a CPU a dot product uses every core, and a norm only one.
    flat = [grad.as_strided((grad.numel(),), (1,)) for grad in grads]
    return torch.stack([values.dot(values) for values in flat]).sum().sqrt()
