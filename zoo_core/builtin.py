"""What core itself provides, through the same hooks as any plugin."""

from zoo_core.hooks import Spec, hookimpl

NAMED = "zoo_core.data.named"


@hookimpl
def zoo_datasets() -> list[Spec]:
    return [
        Spec("mnist-mini", f"{NAMED}:mnist_mini", "10,000 + 2,000 MNIST digits, bundled"),
        Spec("mnist", f"{NAMED}:mnist", "60,000 + 10,000 handwritten digits, 28×28 grey"),
        Spec("fashion-mnist", f"{NAMED}:fashion_mnist", "60,000 + 10,000 clothes, 28×28 grey"),
        Spec("cifar10", f"{NAMED}:cifar10", "50,000 + 10,000 photographs, 32×32 colour"),
        Spec("moons", f"{NAMED}:moons", "10,000 + 2,000 points on two half circles"),
    ]


@hookimpl
def zoo_trainers() -> list[Spec]:
    return [Spec("adam", "zoo_core.training.loop:AdamTrainer", "Minibatch AdamW")]


@hookimpl
def zoo_spaces() -> list[Spec]:
    return [
        Spec("images", "zoo_core.data.images:Images", "8-bit images"),
        Spec("vectors", "zoo_core.data.vectors:Vectors", "Real-valued vectors and grids"),
    ]
