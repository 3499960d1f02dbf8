"""RealNVP, Glow and the neural spline flow: one coupling flow, with different defaults."""

import math
from typing import Annotated, ClassVar, Literal

from zoo_core import ZooError
from zoo_core.data import Space
from zoo_core.nn import flow
from zoo_core.nn.backbones import ACTIVATIONS
from zoo_core.nn.elementwise import make_elementwise
from zoo_core.options import Depth, Preset, Settings, Widths, doc
from zoo_core.recipe import TEXTBOOK
from zoo_realnvp.architectures import Dense, MultiScale

MLP = TEXTBOOK | {"backbone": "dense", "activation": "relu", "pixels": "logit", "mixing": False}
MLP |= {"lr": 1e-4, "clip": 1.0, "epochs": 10}


class RealNVP(flow.NormalizingFlow):
    """Affine couplings (Dinh, Sohl-Dickstein and Bengio 2017)."""

    presets: ClassVar = {
        "mlp": Preset("the textbook 8 dense couplings", MLP | {"layers": 8, "hidden": (512, 512)}),
    }

    def __init__(
        self,
        space: Space,
        backbone: Annotated[Literal["dense", "conv"], doc("conv is multi-scale")] = "dense",
        layers: Annotated[int, doc("couplings; at each scale, for conv", ge=0, le=256)] = 8,
        hidden: Annotated[Widths, doc("widths of a dense conditioner")] = (128, 128),
        channels: Annotated[Widths, doc("width of the conv conditioners at each scale")] = (32, 48),
        blocks: Annotated[Depth, doc("residual blocks in a conv conditioner")] = 1,
        activation: Annotated[Literal["relu", "silu"], doc("the nonlinearity")] = "silu",
        transform: flow.Transform = "affine",
        bins: flow.Bins = 8,
        mixing: Annotated[bool, doc("ActNorm and a 1×1 convolution between couplings")] = False,
        pixels: flow.Pixels = "histogram",
        conditional: flow.Conditional = False,
        context: flow.Context = 0,
    ) -> None:
        super().__init__(space, conditional, context)
        elementwise = make_elementwise(transform, bins)
        common = (elementwise, layers, mixing, ACTIVATIONS[activation], self.context_size)
        if backbone == "dense":
            self.assemble(pixels, Dense(*common, hidden).build(space.shape))
        elif space.is_grid and channels:
            self.assemble(pixels, MultiScale(*common, channels, blocks).build(space.shape))
        else:
            raise ZooError(
                f"the conv backbone needs channels and images of at least 4×4, not {space}; "
                "choose from: dense"
            )

    @classmethod
    def suggest(cls, space: Space) -> Settings:
        if not space.is_grid:
            return {"steps": 4000}
        return {"backbone": "conv", "batch_size": 32, "lr": 4e-3}


class Glow(RealNVP):
    """Affine couplings between learned linear layers (Kingma and Dhariwal 2018)."""

    @classmethod
    def suggest(cls, space: Space) -> Settings:
        return {**super().suggest(space), "mixing": True}


class NSF(RealNVP):
    """Rational-quadratic spline couplings (Durkan et al. 2019)."""

    presets: ClassVar = {
        "mlp": Preset(
            "the textbook 12 dense couplings", MLP | {"layers": 12, "hidden": (256, 256), "bins": 16}
        ),
    }

    @classmethod
    def suggest(cls, space: Space) -> Settings:
        return {**super().suggest(space), "transform": "spline"}
