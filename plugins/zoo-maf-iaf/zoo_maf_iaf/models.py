"""The masked and the inverse autoregressive flow."""

from typing import Annotated, ClassVar

from torch import Tensor

from zoo_core.data import Space
from zoo_core.nn import flow
from zoo_core.nn.bijections import Bijection, Flatten, Mapped
from zoo_core.nn.elementwise import make_elementwise
from zoo_core.options import Count, Preset, Settings, Widths, doc
from zoo_core.recipe import TEXTBOOK
from zoo_maf_iaf.autoregressive import InverseAutoregressive, MaskedAutoregressive
from zoo_maf_iaf.made import MADE

MLP = Preset(
    "the textbook 5 affine layers",
    TEXTBOOK
    | {"layers": 5, "hidden": (512,), "transform": "affine", "groups": None, "pixels": "logit"}
    | {"lr": 1e-4, "clip": 1.0, "epochs": 10},
)
MNIST = Preset(
    "4 affine layers, for a GPU",
    {"layers": 4, "hidden": (448,), "batch_size": 256, "weight_decay": 0.3, "epochs": 60},
)
# Up to here, a spline's dozens of outputs for each element are cheap.
FEW_DIMENSIONS = 64


class MAF(flow.NormalizingFlow):
    """Masked autoregressive flow (Papamakarios, Pavlakou and Murray 2017)."""

    presets: ClassVar = {"mlp": MLP, "mnist": MNIST}
    layer: ClassVar[type[MaskedAutoregressive]] = MaskedAutoregressive
    # The sequential direction costs as many operations for one example as for a thousand.
    batch_elements = 2**20

    def __init__(
        self,
        space: Space,
        layers: Annotated[int, doc("layers, with the order reversed between", ge=1, le=256)] = 5,
        hidden: Annotated[Widths, doc("widths of each layer's masked network")] = (128, 128),
        transform: flow.Transform = "affine",
        bins: flow.Bins = 8,
        groups: Annotated[
            Count | None, doc("most sequential steps in a layer; a step's elements are independent")
        ] = None,
        pixels: flow.Pixels = "histogram",
        conditional: flow.Conditional = False,
        context: flow.Context = 0,
    ) -> None:
        super().__init__(space, conditional, context)
        elementwise = make_elementwise(transform, bins)
        stack: list[Bijection] = [Flatten(space.shape)]
        for index in range(layers):
            if index:
                stack.append(Reverse())
            steps = groups or space.size
            made = MADE(space.size, hidden, elementwise.per_element, steps, self.context_size)
            stack.append(self.layer(made, elementwise))
        self.assemble(pixels, stack)

    @classmethod
    def suggest(cls, space: Space) -> Settings:
        if space.size <= FEW_DIMENSIONS:
            return {
                "layers": 3,
                "transform": "spline",
                "batch_size": 256,
                "lr": 3e-3,
                "steps": 3000,
            }
        return {"hidden": (512,), "batch_size": 128, "weight_decay": 0.1, "steps": 2500}


class IAF(MAF):
    """Inverse autoregressive flow (Kingma et al. 2016), trained by exact maximum likelihood."""

    presets: ClassVar = {
        "mlp": MLP,
        "mnist": MNIST._replace(settings={**MNIST.settings, "epochs": None, "time": "4m"}),
    }
    layer = InverseAutoregressive

    @classmethod
    def suggest(cls, space: Space) -> Settings:
        # Every step of training is a sequential solve, so it gets fewer and larger groups.
        if space.size <= FEW_DIMENSIONS:
            return {**super().suggest(space), "groups": 16, "steps": 2000}
        return {**super().suggest(space), "layers": 3, "groups": 112, "steps": 1500}


class Reverse(Bijection):
    def forward(self, x: Tensor, /, context: Tensor | None = None) -> Mapped:
        # Flipped as features×batch, the layout that the layers on both sides work in.
        return x.T.flip(0).T, x.new_zeros(())

    inverse = forward
