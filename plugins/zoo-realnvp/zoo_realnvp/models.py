"""RealNVP, Glow and the neural spline flow: one coupling flow, with different defaults."""

from typing import Annotated, ClassVar, Literal

from zoo_core import ZooError
from zoo_core.data import Space
from zoo_core.nn import flow
from zoo_core.nn.backbones import ACTIVATIONS, affordable_batch, scales_to_reach
from zoo_core.nn.elementwise import make_elementwise
from zoo_core.options import Count, Depth, Preset, Settings, Widths, doc
from zoo_core.recipe import TEXTBOOK
from zoo_realnvp.architectures import Dense, MultiScale

MLP = TEXTBOOK | {"backbone": "dense", "activation": "relu", "pixels": "logit", "mixing": False}
MLP |= {"lr": 1e-4, "clip": 1.0, "epochs": 10}
MNIST = {"backbone": "conv", "blocks": 2, "batch_size": 128, "lr": 3e-3, "weight_decay": 0.05}
MNIST |= {"time": "4m30s"}


class RealNVP(flow.NormalizingFlow):
    """Affine couplings (Dinh, Sohl-Dickstein and Bengio 2017)."""

    presets: ClassVar = {
        "mlp": Preset("the textbook 8 dense couplings", MLP | {"layers": 8, "hidden": (512, 512)}),
        "mnist": Preset("28 couplings, for a GPU", MNIST | {"layers": 10, "channels": (64, 64)}),
    }

    def __init__(
        self,
        space: Space,
        backbone: Annotated[Literal["dense", "conv"], doc("conv is multi-scale")] = "dense",
        layers: Annotated[
            Count, doc("couplings; for conv, at each scale before its two splits")
        ] = 8,
        hidden: Annotated[Widths, doc("widths of a dense conditioner")] = (128, 128),
        channels: Annotated[Widths, doc("width of the conv conditioners at each scale")] = (32, 48),
        blocks: Annotated[Depth, doc("residual blocks in a conv conditioner")] = 1,
        top: Annotated[Depth, doc("dense couplings after the last scale, for conv")] = 4,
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
        common = (elementwise, ACTIVATIONS[activation], self.context_size, mixing)
        if backbone == "dense":
            self.assemble(pixels, Dense(*common, layers, hidden).build(space.shape))
        elif space.is_grid and channels:
            scales = MultiScale(*common, layers, Dense(*common, top, hidden), channels, blocks)
            self.assemble(pixels, scales.build(space.shape))
        else:
            raise ZooError(
                f"the conv backbone needs channels and images of at least 4×4, not {space}; "
                "choose from: dense"
            )

    @classmethod
    def suggest(cls, space: Space) -> Settings:
        if not space.is_grid:
            width = min(512, max(128, space.size))
            return {"hidden": (width, width), "batch_size": 256, "lr": 3e-3, "steps": 3000}
        scales = range(scales_to_reach(space.shape, 8))
        return {
            "backbone": "conv",
            "layers": 4,
            "channels": tuple(min(32 + 16 * scale, 96) for scale in scales),
            "batch_size": affordable_batch(space.shape, 32),
            "lr": 6e-3 if space.shape[0] == 1 else 4e-3,
            "steps": 1500,
        }


class Glow(RealNVP):
    """Affine couplings between learned linear layers (Kingma and Dhariwal 2018)."""

    presets: ClassVar = {"mnist": RealNVP.presets["mnist"]}

    @classmethod
    def suggest(cls, space: Space) -> Settings:
        return {**super().suggest(space), "mixing": True}


class NSF(RealNVP):
    """Rational-quadratic spline couplings (Durkan et al. 2019)."""

    presets: ClassVar = {
        "mlp": Preset(
            "the textbook 12 dense couplings",
            MLP | {"layers": 12, "hidden": (256, 256), "bins": 16},
        ),
        "mnist": Preset("16 couplings, for a GPU", MNIST | {"layers": 4, "channels": (80, 96)}),
    }

    @classmethod
    def suggest(cls, space: Space) -> Settings:
        return {
            **super().suggest(space),
            "transform": "spline",
            "layers": 2 if space.is_grid else 4,
        }
