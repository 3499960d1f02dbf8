"""Between picture files and arrays of 8-bit pixels."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from zoo_core.errors import ZooError

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def read_picture(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """H×W×C pixels: upright, over white unless alpha is wanted, scaled and cropped to fit."""
    channels, height, width = shape
    if channels not in MODES:
        raise ZooError(f"{path} can't have the {channels} channels that the model takes")
    with Image.open(path) as opened:
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey at 255 instead of scaling it.
        image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
    image = image.convert("RGBA")
    if channels in (1, 3):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    image = ImageOps.fit(image.convert(MODES[channels]), (width, height), Image.Resampling.LANCZOS)
    return np.asarray(image).reshape(height, width, channels)


def to_picture(pixels: np.ndarray) -> Image.Image:
    """H×W or H×W×C pixels as a picture. More channels than a picture has stand side by side."""
    if pixels.ndim == 3 and pixels.shape[2] not in MODES:
        pixels = np.hstack(list(np.moveaxis(pixels, 2, 0)))
    return Image.fromarray(np.ascontiguousarray(pixels))
