"""The pictures that a run ends with."""

from pathlib import Path

import numpy as np

from zoo_core.api.trained import Trained, abilities
from zoo_core.data import Examples
from zoo_core.data.writers import save_examples

COLUMNS = 10
POINTS = 2000


def save_pictures(trained: Trained, held_out: Examples, folder: Path) -> None:
    from zoo_core.report import figures  # Matplotlib is slow to import.

    space, can = trained.space, abilities(type(trained.model))
    if trained.history:
        figures.save_figure(figures.curves(trained.history), folder / "curves.png")
    are_points = len(space.shape) == 1
    shown = held_out.head(POINTS if are_points else 4 * COLUMNS)
    real = space.to_user(space.to_model(shown.stored[shown.rows]))

    def draw(name: str, made: np.ndarray, tiles: np.ndarray, columns: int) -> None:
        path = folder / f"{name}.png"
        if are_points:
            figures.save_figure(figures.scatter({"real": real, name: made}), path)
        else:
            save_examples(tiles, str(path), columns)

    if "sample" in can:
        # For a conditional model, each column is a class.
        by_class = trained.model.conditional and not are_points
        columns = space.classes[:COLUMNS] if by_class else range(COLUMNS)
        count = POINTS if are_points else 8 * len(columns)
        samples = trained.sample(count, label=list(columns) * 8 if by_class else None, seed=0)
        draw("samples", samples, samples, len(columns))
    if "reconstruct" in can:
        # Each row of real images has its reconstructions beneath it.
        copies, width = trained.reconstruct(shown), min(COLUMNS, len(real))
        starts = range(0, len(real) - width + 1, width)
        rows = [images[start : start + width] for start in starts for images in (real, copies)]
        draw("reconstructions", copies, np.concatenate(rows), width)
