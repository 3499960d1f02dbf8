"""The parts that two or more plugins build their models from."""

from zoo_core.nn.model import Model, Terms
from zoo_core.nn.noise import FRESH, Noise

__all__ = ["FRESH", "Model", "Noise", "Terms"]
