"""How often a conditional model's samples are read as the class that was asked for.

The judge is a small convolutional classifier that shares nothing with the model but the data.
"""

import click
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import zoo_core
from zoo_core.data.readers import read

SAMPLES = 10_000


def scaled(images: np.ndarray) -> Tensor:
    return torch.from_numpy(images)[:, None] / 255


def train_judge(images: Tensor, labels: Tensor) -> nn.Module:
    judge = nn.Sequential(
        *(nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 5, 2, 2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)),
    )
    batches = [rows for _ in range(3) for rows in torch.randperm(len(images)).split(128)]
    optimizer = torch.optim.Adam(judge.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, len(batches))
    for rows in batches:
        optimizer.zero_grad()
        F.cross_entropy(judge(images[rows]), labels[rows]).backward()
        optimizer.step()
        schedule.step()
    return judge.requires_grad_(False)


@click.command()
@click.argument("ref")
def main(ref: str) -> None:
    torch.manual_seed(0)
    trained = zoo_core.load(ref)
    train, test = (read(trained.config.dataset, split) for split in ("train", "test"))
    judge = train_judge(scaled(train.x), torch.from_numpy(train.labels))
    asked = np.arange(SAMPLES) % 10
    samples = trained.sample(SAMPLES, label=asked, seed=0)
    for name, images, labels in (
        ("real test images", test.x, test.labels),
        ("samples", samples, asked),
    ):
        click.echo(f"{name}: {np.mean(judge(scaled(images)).argmax(1).numpy() == labels):.2%}")


if __name__ == "__main__":
    main()
