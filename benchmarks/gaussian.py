"""A full-covariance Gaussian on logits, through zoo's accounting."""

import torch
from torch import Tensor, nn

from zoo_core.data import Examples, Images, Space
from zoo_core.data.readers import read
from zoo_core.nn import FRESH
from zoo_core.nn.bijections import Bijection, Flatten, Mapped
from zoo_core.nn.flow import NormalizingFlow
from zoo_core.tasks.evaluate import evaluate


class Whiten(Bijection):
    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.mean = nn.Parameter(x.mean(0))
        self.matrix = nn.Parameter(torch.linalg.cholesky(x.double().T.cov()).inverse().float())

    def forward(self, x: Tensor, context: Tensor | None = None) -> Mapped:
        return (x - self.mean) @ self.matrix.T, self.matrix.diag().log().sum()


@torch.no_grad()
def fit(space: Space, stored: Tensor) -> NormalizingFlow:
    flow = NormalizingFlow(space, conditional=False, context=0)
    flow.assemble("logit", [Flatten(space.shape)])
    logits, _ = flow.to_latent(flow.dequantize(space.to_model(stored), FRESH))
    flow.assemble("logit", [Flatten(space.shape), Whiten(logits)])
    return flow


if __name__ == "__main__":
    space = Images(shape=(1, 28, 28))
    train, test = (Examples.of(space.pack(read("mnist", s).x, s)) for s in ("train", "test"))
    with torch.no_grad():
        print(evaluate(fit(space, train.stored), test, samples=1))
