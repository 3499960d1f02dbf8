"""The textbook autoencoders in pythae, and in the DataLoader loop of the PyTorch examples."""

import logging
import tempfile
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.common import BATCH, Setup, seconds_per_epoch


def networks(work: str) -> tuple[nn.Module, nn.Module]:
    """An encoder of 1×28×28 images, and a decoder to 784 probabilities."""
    if work == "vae conv":
        down = [nn.Conv2d(1, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 64, 3, 2, 1), nn.ReLU()]
        up = [
            nn.ConvTranspose2d(64, 32, 3, 2, 1, 1),
            nn.ReLU(),
            nn.ConvTranspose2d(32, 1, 3, 2, 1, 1),
        ]
        start = [nn.Linear(20, 3136), nn.ReLU(), nn.Unflatten(1, (64, 7, 7))]
        return (
            nn.Sequential(*down, nn.Flatten(), nn.Linear(3136, 40)),
            nn.Sequential(*start, *up, nn.Flatten(), nn.Sigmoid()),
        )
    hidden, outputs, latent = (256, 128, 128) if work == "ae mlp" else (400, 40, 20)
    classes = 10 if work == "cvae mlp" else 0
    return (
        nn.Sequential(
            nn.Flatten(), nn.Linear(784 + classes, hidden), nn.ReLU(), nn.Linear(hidden, outputs)
        ),
        nn.Sequential(
            nn.Linear(latent + classes, hidden), nn.ReLU(), nn.Linear(hidden, 784), nn.Sigmoid()
        ),
    )


def negative_elbo(
    encoder: nn.Module, decoder: nn.Module, x: Tensor, one_hot: Tensor | None = None
) -> Tensor:
    def given(batch: Tensor) -> Tensor:
        return batch if one_hot is None else torch.cat([batch.flatten(1), one_hot], 1)

    mean, log_var = encoder(given(x)).chunk(2, 1)
    copy = decoder(given(mean + (log_var / 2).exp() * torch.randn_like(mean)))
    kl = (mean.square() + log_var.exp() - 1 - log_var).sum() / 2
    return F.binary_cross_entropy(copy, x.flatten(1), reduction="sum") + kl


def loop_epoch(setup: Setup, work: str, rows: int, passes: int) -> float:
    from torchvision import datasets, transforms

    # Torchvision's own class and item access, around the same digits as everyone else's.
    dataset = datasets.MNIST.__new__(datasets.MNIST)
    dataset.data, dataset.targets = map(torch.from_numpy, setup.digits("train", rows))
    dataset.transform, dataset.target_transform = transforms.ToTensor(), None
    on_gpu = setup.device.type == "cuda"
    loader = torch.utils.data.DataLoader(
        dataset, BATCH, True, num_workers=on_gpu, pin_memory=on_gpu
    )
    encoder, decoder = (network.to(setup.device) for network in networks(work))
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 1e-3)
    ends = []
    for _ in range(passes):
        for x, y in loader:
            x = x.to(setup.device)
            if work == "ae mlp":
                loss = F.binary_cross_entropy(decoder(encoder(x)), x.flatten(1), reduction="sum")
            else:
                one_hot = F.one_hot(y.to(setup.device), 10).float() if work == "cvae mlp" else None
                loss = negative_elbo(encoder, decoder, x, one_hot)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()
        ends.append(setup.now())
    return seconds_per_epoch(ends, rows)


def _pythae_model(work: str) -> Any:
    from pythae import models
    from pythae.models.base.base_utils import ModelOutput
    from pythae.models.nn import BaseDecoder, BaseEncoder

    class Encoder(BaseEncoder):
        def forward(self, x: Tensor) -> Any:
            if work == "ae mlp":
                return ModelOutput(embedding=self.network(x))
            mean, log_var = self.network(x).chunk(2, 1)
            return ModelOutput(embedding=mean, log_covariance=log_var)

    class Decoder(BaseDecoder):
        def forward(self, z: Tensor) -> Any:
            return ModelOutput(reconstruction=self.network(z))

    encoder, decoder = Encoder(), Decoder()
    encoder.network, decoder.network = networks(work)
    if work == "ae mlp":  # It offers only squared error, which is cheaper than our cross-entropy.
        return models.AE(models.AEConfig(input_dim=(1, 28, 28), latent_dim=128), encoder, decoder)
    config = models.VAEConfig(input_dim=(1, 28, 28), latent_dim=20, reconstruction_loss="bce")
    return models.VAE(config, encoder, decoder)


def _scaled(setup: Setup, split: str, rows: int | None) -> Tensor:
    return torch.from_numpy(setup.digits(split, rows)[0])[:, None] / 255


def _pythae_train(
    setup: Setup, work: str, rows: int | None, passes: int
) -> tuple[Any, list[float]]:
    """The model, and the clock at the start and after each pass."""
    from pythae.pipelines import TrainingPipeline
    from pythae.trainers import BaseTrainerConfig
    from pythae.trainers.training_callbacks import TrainingCallback

    logging.disable(logging.WARNING)
    model, times = _pythae_model(work), []

    class Clock(TrainingCallback):
        def on_epoch_end(self, *arguments: Any, **keywords: Any) -> None:
            times.append(setup.now())

        on_train_begin = on_epoch_end

    with tempfile.TemporaryDirectory() as folder:
        config = BaseTrainerConfig(
            output_dir=folder,
            num_epochs=passes,
            learning_rate=1e-3,
            per_device_train_batch_size=BATCH,
            no_cuda=setup.device.type == "cpu",
        )
        TrainingPipeline(model, config)(_scaled(setup, "train", rows), callbacks=[Clock()])
    return model, times


def pythae_epoch(setup: Setup, work: str, rows: int, passes: int) -> float:
    return seconds_per_epoch(_pythae_train(setup, work, rows, passes)[1][1:], rows)


@torch.no_grad()
def pythae_importance(setup: Setup, work: str, count: int, samples: int) -> float:
    model, x = (
        _pythae_model(work).to(setup.device).eval(),
        _scaled(setup, "test", count).to(setup.device),
    )
    # Its default batch, and one that takes all the samples at once.
    return min(setup.seconds(lambda n=n: model.get_nll(x, samples, n)) for n in (100, samples))  # type: ignore[misc]


def pythae_textbook(setup: Setup) -> tuple[float, float]:
    """The seconds of the ten epochs, and the bound on binarized test digits."""
    model, times = _pythae_train(setup, "vae mlp", None, 10)
    x = _scaled(setup, "test", None).bernoulli().to(setup.device)
    with torch.no_grad():
        bound = negative_elbo(model.encoder.network, model.decoder.network, x).item() / len(x)
    return times[-1] - times[0], bound
