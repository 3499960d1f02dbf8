"""Saving examples in the form that a path's ending asks for."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from zoo_core import files
from zoo_core.data.picture_files import to_picture
from zoo_core.errors import ZooError

MAX_SHEET_EXAMPLES = 10_000
SHEET_WIDTH = 640
FRAME_MILLISECONDS = 80


def check_destination(destination: str, count: int, ndim: int) -> str:
    """The format for `count` examples of `ndim` axes, or a refusal before any work is done."""
    path = Path(destination).expanduser()
    form = "DIR/" if destination.endswith(("/", "\\")) or path.is_dir() else path.suffix.lower()
    forms = (".npy", ".csv", ".png") if ndim == 1 else (".npy", ".png", ".gif", "DIR/")
    if form not in forms:
        raise ZooError(f"can't save these as {destination}; choose from: {', '.join(forms)}")
    if form in (".png", ".gif") and ndim > 1 and count > MAX_SHEET_EXAMPLES:
        raise ZooError(
            f"one picture holds at most {MAX_SHEET_EXAMPLES:,} examples, not {count:,}; "
            "save them as .npy or to a folder"
        )
    if form == "DIR/":
        files.require_vacant(path, "choose a new folder")
    return form


def save_examples(examples: np.ndarray, destination: str, columns: int | None = None) -> None:
    """Write an array, rows of CSV, a sheet of images, an animation, or a folder of images."""
    form = check_destination(destination, len(examples), examples.ndim - 1)
    path = Path(destination).expanduser()
    if form == "DIR/":
        path.mkdir(parents=True, exist_ok=True)
        for index, pixels in enumerate(_as_pixels(examples)):
            to_picture(pixels).save(path / f"{index:0{len(str(len(examples)))}}.png")
        return
    with files.replacing(path) as file:
        if form == ".npy":
            np.save(file, examples)
        elif form == ".csv":
            header = ",".join(f"x{column}" for column in range(examples.shape[1]))
            digits = "%.9g" if examples.dtype == np.float32 else "%.15g"
            np.savetxt(file, examples, digits, ",", header=header, comments="")
        elif form == ".gif":
            frames = [_enlarged(to_picture(pixels), 224) for pixels in _as_pixels(examples)]
            rest = frames[1:] + frames[-2:0:-1]  # There and back, so that it loops smoothly.
            frames[0].save(
                file, "GIF", save_all=True, append_images=rest, duration=FRAME_MILLISECONDS, loop=0
            )
        else:
            sheet(examples, columns).save(file, "PNG")


def sheet(examples: np.ndarray, columns: int | None = None) -> Image.Image:
    """Images in a grid with thin grey lines, enlarged by a whole factor if it is small."""
    tiles = [to_picture(pixels) for pixels in _as_pixels(examples)]
    if len(tiles) == 1:
        return tiles[0]
    columns = columns or math.ceil(math.sqrt(len(tiles)))
    rows = math.ceil(len(tiles) / columns)
    width, height = tiles[0].width + 1, tiles[0].height + 1
    page = Image.new(tiles[0].mode, (columns * width + 1, rows * height + 1), "grey")
    for index, tile in enumerate(tiles):
        page.paste(tile, (index % columns * width + 1, index // columns * height + 1))
    return _enlarged(page, SHEET_WIDTH)


def _as_pixels(examples: np.ndarray) -> np.ndarray:
    if examples.dtype == np.uint8:
        return examples
    return np.rint((examples - examples.min()) / (np.ptp(examples) or 1) * 255).astype(np.uint8)


def _enlarged(image: Image.Image, side: int) -> Image.Image:
    factor = max(1, side // max(image.size))
    return image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)
