import struct
import urllib.error
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import cifar, mnist

from zoo_core import ZooError
from zoo_core.data import Examples, Images, Vectors
from zoo_core.data.named import data_root
from zoo_core.data.picture_files import read_picture
from zoo_core.data.readers import read

RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.integers(0, 256, (9, 6, 5, 3), np.uint8)


def round_trip(data):
    source = read(data, "train")
    space = source.describe()
    return space, space.to_user(space.to_model(Examples.of(space.pack(source.x, "x")).stored))


@pytest.mark.parametrize(
    "form",
    [
        COLOUR,
        COLOUR / 255,
        COLOUR.astype(np.int64),
        COLOUR.astype(">f4"),
        COLOUR.tolist(),
        np.asfortranarray(COLOUR),
        torch.from_numpy(COLOUR).permute(0, 3, 1, 2) / 255,
        torch.utils.data.TensorDataset(torch.from_numpy(COLOUR), torch.arange(9)),
    ],
)
def test_images_read_alike_in_every_form(form):
    space, back = round_trip(form)
    assert isinstance(space, Images) and space.shape == (3, 6, 5)
    assert back.dtype == np.uint8 and (back == COLOUR).all()


@pytest.mark.parametrize("shape", [(20, 4), (20, 5, 6), (20, 5, 6, 2)])
def test_real_numbers_keep_their_units(shape):
    values = 1.7e9 + RANDOM.normal(size=shape)
    space, back = round_trip(values)
    assert isinstance(space, Vectors) and space.likelihood == "gaussian"
    np.testing.assert_allclose(back, values, rtol=0, atol=1e-5)


def test_whole_and_constant_columns_stay_so():
    space = Vectors.describe(np.array([[1, 0.25, 0.5], [4, 0.25, 0.1], [2, 0.25, 0.7]]))
    made = space.to_user(torch.randn(50, 3))
    assert (made[:, 0] % 1 == 0).all() and (made[:, 1] == 0.25).all() and (made[:, 2] % 1).all()


def test_likelihood_follows_the_pixels(digits):
    assert Images.describe(digits[0]).likelihood == "bernoulli"
    assert Images.describe(COLOUR[..., 0]).likelihood == "logistic"


def test_bundled_digits():
    train, test = read("mnist-mini", "train"), read("MNIST-mini", "test")
    assert (train.x.shape, test.x.shape) == ((10_000, 28, 28), (2000, 28, 28))
    assert np.bincount(train.labels).min() > 900
    assert not {image.tobytes() for image in train.x} & {image.tobytes() for image in test.x}


def test_validation_rows_are_not_training_rows():
    train, validation = Examples.of(np.zeros((50, 1))).split(0.2, seed=0)
    assert len(validation) == 10
    assert sorted([*train.rows.tolist(), *validation.rows.tolist()]) == list(range(50))


def test_npy_files_are_mapped_not_copied():
    np.save("big.npy", COLOUR)
    source = read("big.npy", "train")
    stored = Examples.of(source.describe().pack(source.x, "big")).stored
    writable = np.load("big.npy", mmap_mode="r+")
    writable[0] = 7
    writable.flush()
    assert (stored[0] == 7).all()


@pytest.mark.parametrize(
    "keys",
    [
        "x_train y_train x_test y_test",
        "train_images train_labels test_images test_labels",
        "X_train Y_train X_test Y_test",
    ],
)
def test_archives_keep_their_splits(keys):
    np.savez(
        "d.npz", **dict(zip(keys.split(), (COLOUR, range(9), COLOUR[:2], [5, 6]), strict=True))
    )
    assert len(read("d.npz", "train").x) == 9
    assert read("d.npz", "test").labels.tolist() == [5, 6]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (np.array([[1, 2], [3, np.nan]]), r"nan at index \[1, 1\]"),
        (np.zeros((0, 3)), "has shape"),
        (np.array([["a"]]), "not real numbers"),
        ([[1], [2, 3]], "isn't an array"),
        (np.zeros((1, 2**20 + 1), np.uint8), "the limit is"),
    ],
)
def test_bad_arrays_are_refused(data, reason):
    with pytest.raises(ZooError, match=reason):
        read(data, "train")


@pytest.mark.parametrize("name", ["cut.npy", "cut.npz", "pickled.npy", "notes.txt"])
def test_bad_files_are_named(name):
    np.save("cut.npy", COLOUR)
    np.savez("cut.npz", x=COLOUR)
    np.save("pickled.npy", np.array([{}]))
    Path("notes.txt").touch()
    for cut in Path().glob("cut.*"):
        cut.write_bytes(cut.read_bytes()[:300])
    with pytest.raises(ZooError, match=f"can't read {name}"):
        read(name, "train")


@pytest.mark.parametrize(
    ("image", "grey"),
    [
        (Image.fromarray(np.full((8, 8), 40_000, np.uint16)), 156),
        (Image.new("RGBA", (9, 20), (0, 0, 0, 0)), 255),
        (Image.new("RGB", (4, 4), (90, 90, 90)).quantize(), 90),
    ],
)
def test_picture_files_fit_the_model(image, grey):
    image.save("a.png")
    assert (read_picture(Path("a.png"), (3, 4, 5)) == np.full((4, 5, 3), grey)).all()


@pytest.fixture
def offline(monkeypatch):
    def refuse(*arguments, **keywords):
        raise urllib.error.URLError("no network")

    for module in (mnist, cifar):
        monkeypatch.setattr(module, "download_and_extract_archive", refuse)


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("mnist", "MNIST/raw"),
        ("fashion-mnist", "FashionMNIST/raw"),
        ("cifar10", "cifar-10-batches-py"),
    ],
)
def test_failed_download_says_where_the_files_belong(name, folder, offline, zoo):
    zoo(f"train vae --data {name}", fails=str(data_root() / folder))


def test_idx_files_load_and_a_cut_one_says_where_it_is(offline, zoo):
    raw = data_root() / "MNIST/raw"
    raw.mkdir(parents=True)
    images = COLOUR[..., 0]
    for part in ("train", "t10k"):
        (raw / f"{part}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, 9, 6, 5) + images.tobytes()
        )
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i", 2049, 9) + bytes(range(9))
        )
    assert (read("mnist", "train").x == images).all()
    cut = raw / "train-images-idx3-ubyte"
    cut.write_bytes(cut.read_bytes()[:100])
    zoo("train vae --data mnist", fails=str(raw))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_zeros_and_ones_are_black_and_white(dtype, digits):
    ink = digits[0] > 127
    space, back = round_trip(ink.astype(dtype))
    assert space.likelihood == "bernoulli" and (back == 255 * ink).all()


def test_dark_data_is_not_taken_for_ink(digits):
    space, back = round_trip(digits[0] // 16)
    assert isinstance(space, Vectors) and (back == digits[0] // 16).all()
    assert Images.describe(digits[0] // 4).likelihood == "logistic"
