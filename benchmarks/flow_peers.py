"""The textbook flows in zuko and nflows, fed from one tensor, which is their fastest way."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from benchmarks.common import BATCH, Setup, logit_pixels, seconds_per_epoch

SIZE = 784
LAYERS = {"realnvp mlp": 8, "nsf mlp": 12, "maf mlp": 5, "iaf mlp": 5}


class Peer(NamedTuple):
    module: nn.Module
    log_prob: Callable[[Tensor], Tensor]
    sample: Callable[[int], Tensor]


def zuko_flow(work: str, layers: int) -> Peer:
    import zuko

    flow: Any
    if work == "realnvp mlp":
        flow = zuko.flows.RealNVP(SIZE, transforms=layers, hidden_features=(512, 512))
    elif work == "nsf mlp":
        spline, shapes = zuko.transforms.MonotonicRQSTransform, [(16,), (16,), (15,)]
        flow = zuko.flows.NICE(
            SIZE, transforms=layers, hidden_features=(256, 256), univariate=spline, shapes=shapes
        )
    else:
        flow = zuko.flows.MAF(SIZE, transforms=layers, hidden_features=(512,))
        if work == "iaf mlp":
            flow = zuko.flows.Flow(flow.transform.inv, flow.base)
    return Peer(flow, lambda x: flow().log_prob(x), lambda n: flow().sample((n,)))


class Conditioner(nn.Sequential):
    def __init__(self, *widths: int) -> None:
        super().__init__(
            *[part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())][:-1]
        )
        self.hidden_features = widths[1]

    def forward(self, x: Tensor, context: None = None) -> Tensor:
        return super().forward(x)


def nflows_flow(work: str, layers: int) -> Peer:
    from nflows import distributions, flows, transforms

    stack = []
    for layer in range(layers):
        mask = (torch.arange(SIZE) + layer) % 2
        if work == "realnvp mlp":
            stack.append(
                transforms.AffineCouplingTransform(mask, lambda i, o: Conditioner(i, 512, 512, o))
            )
        elif work == "nsf mlp":
            stack.append(
                transforms.PiecewiseRationalQuadraticCouplingTransform(
                    mask, lambda i, o: Conditioner(i, 256, 256, o), 16, "linear", tail_bound=4
                )
            )
        else:
            made = transforms.MaskedAffineAutoregressiveTransform(
                SIZE, 512, num_blocks=0, use_residual_blocks=False
            )
            stack.append(transforms.InverseTransform(made) if work == "iaf mlp" else made)
            stack.append(transforms.ReversePermutation(SIZE))
    flow = flows.Flow(transforms.CompositeTransform(stack), distributions.StandardNormal([SIZE]))
    return Peer(flow, flow.log_prob, flow.sample)


def _build(setup: Setup, library: str, work: str, layers: int | None = None) -> Peer:
    peer = (zuko_flow if library == "zuko" else nflows_flow)(work, layers or LAYERS[work])
    peer.module.to(setup.device)
    return peer


def _images(setup: Setup, split: str, rows: int | None) -> Tensor:
    return torch.from_numpy(setup.digits(split, rows)[0]).to(setup.device)


def _nll(peer: Peer, images: Tensor) -> Tensor:
    x, log_det = logit_pixels(images)
    return -(peer.log_prob(x) + log_det)


def _train(setup: Setup, peer: Peer, rows: int | None, passes: int) -> list[float]:
    """The clock at the start and after each pass."""
    images, optimizer = (
        _images(setup, "train", rows),
        torch.optim.Adam(peer.module.parameters(), 1e-4),
    )
    times = [setup.now()]
    for _ in range(passes):
        for batch in torch.randperm(len(images), device=setup.device).split(BATCH):
            _nll(peer, images[batch]).mean().backward()
            nn.utils.clip_grad_norm_(peer.module.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        times.append(setup.now())
    return times


def epoch(
    library: str, setup: Setup, work: str, rows: int, passes: int, layers: int | None = None
) -> float:
    return seconds_per_epoch(
        _train(setup, _build(setup, library, work, layers), rows, passes)[1:], rows
    )


@torch.no_grad()
def inverse(library: str, setup: Setup, work: str, count: int) -> float:
    # A thousand take minutes on a CPU, and the layers cost the same, so one stands for all.
    layers = 1 if count >= 1000 and setup.device.type == "cpu" else LAYERS[work]
    peer, images = _build(setup, library, work, layers), _images(setup, "test", count)
    seconds = setup.seconds(lambda: peer.sample(count) if work == "maf mlp" else _nll(peer, images))
    return seconds * LAYERS[work] / layers


def textbook(setup: Setup, work: str) -> tuple[float, float]:
    """The seconds of zuko's ten epochs, and its test bits/dim."""
    peer = _build(setup, "zuko", work)
    times = _train(setup, peer, None, 10)
    with torch.no_grad():
        nll = torch.cat([_nll(peer, batch) for batch in _images(setup, "test", None).split(500)])
    return times[-1] - times[0], nll.mean().item() / (SIZE * math.log(2))
