"""The conditional VAE (Sohn et al. 2015): q(z | x, y) and p(x | z, y), for a class y."""

from typing import ClassVar

from zoo_core.nn.variational import MLP, MNIST, VariationalAutoencoder


class CVAE(VariationalAutoencoder):
    conditional = True
    presets: ClassVar = {"mlp": MLP, "mnist": MNIST}
