"""Our flows against zuko and nflows, given the same weights."""

import pytest
import torch
import zuko
from helpers import disturb
from nflows.transforms.splines import unconstrained_rational_quadratic_spline
from torch.distributions import AffineTransform
from torch.nn import functional as F

import zoo_core
from zoo_core.data import Vectors
from zoo_core.nn.elementwise import Spline


def affine(shift, log_scale):
    return AffineTransform(shift, log_scale.clamp(-3, 3).exp())


@pytest.mark.parametrize("direction", ["forward", "inverse"])
def test_spline_matches_nflows(direction):
    torch.manual_seed(0)
    spline = Spline(bins=6)
    x, parameters = 3 * torch.randn(50, 7).double(), 2 * torch.randn(50, 17, 7).double()
    widths, heights, slopes = parameters.mT.split(6, dim=2)
    theirs = unconstrained_rational_quadratic_spline(
        x, widths, heights, slopes + spline.identity_slope, direction == "inverse", tail_bound=4.0
    )
    torch.testing.assert_close(getattr(spline, direction)(x, parameters), theirs)


def test_realnvp_matches_zuko():
    ours = zoo_core.build(
        "realnvp",
        Vectors(shape=(7,)),
        layers=3,
        hidden=(9, 8),
        activation="relu",
        transform="affine",
    )
    disturb(ours).double()
    couplings, layers = ours.layers.layers[-1].couplings, []
    for turn, coupling in enumerate(couplings):
        layer = zuko.flows.GeneralCouplingTransform(
            7, mask=torch.arange(7) % 2 != turn % 2, hidden_features=(9, 8),
            univariate=lambda *parameters: affine(*parameters).inv,
        ).double()  # fmt: skip
        *hidden, weight, bias = coupling.network.parameters()
        # We put all shifts before all scales; zuko interleaves them.
        last = [
            tensor.unflatten(0, (2, -1)).transpose(0, 1).flatten(0, 1) for tensor in (weight, bias)
        ]
        for target, source in zip(layer.hyper.parameters(), hidden + last, strict=True):
            target.data.copy_(source)
        layers.append(layer)
    x = torch.randn(20, 7, generator=torch.manual_seed(0)).double()
    torch.testing.assert_close(ours.log_prob(x), peer_flow(layers, 7).log_prob(x))


def peer_flow(layers, size):
    normal = (zuko.distributions.DiagNormal, torch.zeros(size).double(), torch.ones(size).double())
    return zuko.flows.Flow(layers, zuko.flows.UnconditionalDistribution(*normal, buffer=True))()


def dense_weight(layer):
    rows = [torch.cat(parts, 1) for parts in layer.weights()]
    return torch.cat([F.pad(row, (0, layer.inputs.total - row.shape[1])) for row in rows])


@pytest.mark.parametrize(("size", "hidden"), [(6, (9, 14)), (130, (150,))])
@pytest.mark.parametrize("name", ["maf", "iaf"])
def test_autoregressive_flows_match_zuko_with_gradients(name, size, hidden):
    ours = zoo_core.build(
        name, Vectors(shape=(size,)), layers=1, hidden=hidden, transform="affine", groups=None
    )
    made = disturb(ours, 0.5 / size).double().layers.layers[-1].made
    univariate = affine if name == "iaf" else lambda *parameters: affine(*parameters).inv
    layer = zuko.flows.MaskedAutoregressiveTransform(
        size, univariate=univariate, hidden_features=hidden
    )
    linears = [module for module in layer.double().hyper if isinstance(module, torch.nn.Linear)]
    for theirs, source in zip(linears, made.layers, strict=True):
        theirs.weight.data, theirs.bias.data = dense_weight(source).detach(), source.bias.detach()
        theirs.mask = theirs.weight != 0
    peer = peer_flow([layer.inv if name == "iaf" else layer], size)

    x = torch.randn(4, size, generator=torch.manual_seed(0)).double()
    torch.testing.assert_close(ours.from_latent(x)[0], peer.transform.inv(x))
    torch.testing.assert_close(ours.log_prob(x), peer.log_prob(x))
    (ours.log_prob(x).sum() + peer.log_prob(x).sum()).backward()
    for theirs, source in zip(linears, made.layers, strict=True):
        torch.testing.assert_close(source.bias.grad, theirs.bias.grad)
        for weights in source.blocks.parameters():
            weights.data = weights.grad
        torch.testing.assert_close(dense_weight(source), theirs.weight.grad)
