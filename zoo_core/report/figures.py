"""Charts, as matplotlib figures that belong to no window."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from zoo_core import files


def curves(history: Sequence[Mapping[str, float]]) -> Figure:
    """A panel for each term of the loss, in training and on the held-out examples."""
    terms = [name for name in history[0] if f"val_{name}" in history[0]]
    figure = Figure((max(5, 4 * len(terms)), 3.4), layout="constrained")
    epochs = [record["epoch"] for record in history]
    marker = "." if len(history) < 40 else ""
    for axes, term in zip(figure.subplots(1, len(terms), squeeze=False)[0], terms, strict=True):
        values = np.array([[record[term], record[f"val_{term}"]] for record in history])
        axes.plot(epochs, values, marker=marker, label=["training", "validation"])
        # The first epochs are often so high that they would flatten the rest.
        settled = values[len(history) // 10 :]
        if len(history) >= 10 and (margin := np.ptp(settled)):
            axes.set_ylim(settled.min() - margin / 10, settled.max() + margin / 2)
        axes.set(title=term, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    return figure


def scatter(clouds: Mapping[str, np.ndarray]) -> Figure:
    """Vectors by their first two columns, or as a histogram if they have one."""
    figure = Figure((5.6, 5), layout="constrained")
    axes = figure.subplots()
    for name, points in clouds.items():
        if points.shape[1] == 1:
            axes.hist(points[:, 0], bins=50, density=True, alpha=0.5, label=name)
        else:
            axes.scatter(points[:, 0], points[:, 1], s=7, alpha=0.5, linewidths=0, label=name)
            axes.set(ylabel="x1")
    axes.set(xlabel="x0")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, markerscale=2)
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    with files.replacing(path) as file:
        figure.savefig(file, format="png", dpi=110)
