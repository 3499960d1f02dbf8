"""Coupling flows."""

from zoo_core import Spec, hookimpl


@hookimpl
def zoo_models() -> list[Spec]:
    return [
        Spec("realnvp", "zoo_realnvp.models:RealNVP", "Flow of affine couplings"),
        Spec("glow", "zoo_realnvp.models:Glow", "Couplings with ActNorm and 1×1 convolutions"),
        Spec("nsf", "zoo_realnvp.models:NSF", "Flow of rational-quadratic spline couplings"),
    ]
