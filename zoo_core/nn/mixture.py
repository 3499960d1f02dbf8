"""A Gaussian mixture fitted to the codes after training (Ghosh et al. 2020)."""

import warnings

import torch
from torch import Tensor, nn

from zoo_core.errors import ZooError
from zoo_core.nn.noise import Noise

# A component needs many more codes than dimensions, or its samples are near copies of them.
CODES_PER_DIMENSION = 4


class CodeMixture(nn.Module):
    def __init__(self, components: int, latent: int) -> None:
        super().__init__()
        self.weights = nn.Buffer(torch.zeros(components))
        self.means = nn.Buffer(torch.zeros(components, latent))
        self.cholesky = nn.Buffer(torch.zeros(components, latent, latent))

    def fit(self, codes: Tensor) -> None:
        from sklearn.mixture import GaussianMixture  # A second to import, and only needed here.

        points = codes.cpu().double()
        if not points.isfinite().all():  # Training has diverged, and says so itself.
            return
        points = points.expand(2, -1) if len(points) == 1 else points
        affordable = len(points) // (CODES_PER_DIMENSION * points.shape[1])
        count = max(1, min(len(self.weights), affordable))
        floor = 1e-4 * float(points.var(0).mean()) + 1e-8
        mixture = GaussianMixture(count, reg_covar=floor, max_iter=20, tol=1e-2, random_state=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A mixture short of convergence samples as well.
            mixture.fit(points.numpy())
        self.weights.zero_()
        self.weights[:count] = torch.from_numpy(mixture.weights_).float()
        self.means[:count] = torch.from_numpy(mixture.means_).float()
        self.cholesky[:count] = torch.linalg.cholesky(
            torch.from_numpy(mixture.covariances_)
        ).float()

    def sample(self, n: int, temperature: float, noise: Noise) -> Tensor:
        if not self.weights.any():
            raise ZooError(
                "the mixture over the codes is fitted when training ends, and this run hasn't; "
                "finish it with --resume"
            )
        device = self.weights.device
        bounds = self.weights.cumsum(0)
        chosen = torch.searchsorted(bounds, noise.uniform((n,), device) * bounds[-1])
        z = temperature * noise.normal((n, self.means.shape[1]), device)
        for component, (mean, cholesky) in enumerate(zip(self.means, self.cholesky, strict=True)):
            rows = chosen == component
            z[rows] = mean + z[rows] @ cholesky.T
        return z
