"""What an example is, and where examples come from."""

from zoo_core.data.examples import Examples
from zoo_core.data.images import Images
from zoo_core.data.space import Space
from zoo_core.data.vectors import Vectors

__all__ = ["Examples", "Images", "Space", "Vectors"]
