"""First layers that take dequantised pixels from [0, 1] to the real line."""

import math

import torch
from torch import Tensor, nn

from zoo_core.nn.bijections import Bijection, Mapped
from zoo_core.nn.noise import probit

ALPHA = 1e-6


class Logit(Bijection):
    """y = logit(α + (1 − 2α) x), as in RealNVP and MAF."""

    def forward(self, x: Tensor, context: Tensor | None = None) -> Mapped:
        log_p = (ALPHA + (1 - 2 * ALPHA) * x).log()
        log_rest = (ALPHA + (1 - 2 * ALPHA) * (1 - x)).log()
        return log_p - log_rest, (math.log1p(-2 * ALPHA) - log_p - log_rest).flatten(1).sum(1)

    def inverse(self, y: Tensor, context: Tensor | None = None) -> Mapped:
        x = ((y.sigmoid() - ALPHA) / (1 - 2 * ALPHA)).clamp(0, 1)
        return x, -self(x)[1]


class Equalize(Bijection):
    """Each channel's histogram mapped onto a bell curve, and a background onto one of its own.

    For x at position t in the cell of level k,

        y = centreₖ + scaleₖ · Φ⁻¹(startₖ + shareₖ · t)

    where the shares are the histogram within that level's bell. The bells are cut where they
    meet, so the map is continuous and increasing, and the likelihood stays exact.

    After a logit, the noise in a surely black pixel is exponential, which an affine layer fits
    0.6 bits badly. Here it is Gaussian, and still far enough from the ink for networks to read.
    """

    background_share = 0.1
    """Black or white gets its own bell when it is at least this share of a channel."""
    background_scale = 0.5
    cut = 2.0
    """Standard deviations from a bell's centre to where it meets the next."""

    def __init__(self, channels: int, levels: int) -> None:
        super().__init__()
        self.levels = levels
        self.table = nn.Buffer(self._table(torch.ones(levels)).repeat(1, channels))
        """Rows of start, share, centre and scale, with a column for each channel's each level."""

    def initialize(self, x: Tensor) -> None:
        counts = torch.bincount(self._cells(x)[0].flatten(), minlength=self.table.shape[1])
        histograms = counts.cpu().view(-1, self.levels)
        self.table.copy_(torch.cat([self._table(histogram) for histogram in histograms], 1))

    def _table(self, counts: Tensor) -> Tensor:
        # No level's share is so small that float32 would lose the position inside it.
        mass = 0.98 * counts.double() / counts.sum() + 0.02 / self.levels
        black, white = (int(mass[level] >= self.background_share) for level in (0, -1))
        tail, reach = math.erfc(self.cut / math.sqrt(2)) / 2, self.cut * (1 + self.background_scale)
        grey, tails = mass[black : self.levels - white], (ALPHA, tail)
        bells = (
            (mass[:black], ALPHA, tail, -reach, self.background_scale),
            (grey, tails[black], tails[white], 0.0, 1.0),
            (mass[self.levels - white :], tail, ALPHA, reach, self.background_scale),
        )
        columns = []
        for masses, below, above, centre, scale in bells:
            share, one = masses / masses.sum() * (1 - below - above), torch.ones_like(masses)
            columns.append(
                torch.stack([below + share.cumsum(0) - share, share, centre * one, scale * one])
            )
        table = torch.cat(columns, 1)
        table[2] -= mass @ table[2]
        table[2:] /= (mass @ table[2:].square().sum(0)).sqrt()
        return table.float()

    def _columns(self, level: Tensor) -> Tensor:
        channels = torch.arange(level.shape[1], device=level.device)
        return level + (channels * self.levels).view(-1, 1, 1)

    def _cells(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scaled = x.clamp(0, 1) * self.levels
        level = scaled.detach().floor().clamp(max=self.levels - 1)
        return self._columns(level.long()), scaled - level

    def _look_up(self, columns: Tensor) -> list[Tensor]:
        return [row.index_select(0, columns.flatten()).view(columns.shape) for row in self.table]

    def _log_det(self, share: Tensor, scale: Tensor, normal: Tensor) -> Tensor:
        slope = share * scale * (self.levels * math.sqrt(2 * math.pi))
        return torch.addcmul(slope.log(), normal, normal, value=0.5).flatten(1).sum(1)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Mapped:
        columns, position = self._cells(x)
        start, share, centre, scale = self._look_up(columns)
        normal = probit(torch.addcmul(start, share, position))
        return torch.addcmul(centre, scale, normal), self._log_det(share, scale, normal)

    def inverse(self, y: Tensor, context: Tensor | None = None) -> Mapped:
        edges = (self.table[2] + self.table[3] * probit(self.table[0])).view(-1, self.levels)
        levels = [
            torch.bucketize(plane.contiguous(), bounds[1:], right=True)
            for plane, bounds in zip(y.detach().unbind(1), edges, strict=True)
        ]
        level = torch.stack(levels, 1)
        start, share, centre, scale = self._look_up(self._columns(level))
        normal = (y - centre) / scale
        position = ((torch.erfc(-normal / math.sqrt(2)) / 2 - start) / share).clamp(0, 1)
        return (level + position) / self.levels, -self._log_det(share, scale, normal)


class Decorrelate(Bijection):
    """Whitens each pixel's colours, which a layer that transforms them together never could."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.cholesky = nn.Buffer(torch.eye(channels))

    def initialize(self, x: Tensor) -> None:
        covariance = x.transpose(0, 1).flatten(1).cpu().double().cov()
        self.cholesky.copy_(torch.linalg.cholesky(covariance + 1e-3 * torch.eye(len(covariance))))

    def forward(self, x: Tensor, context: Tensor | None = None) -> Mapped:
        planes: list[Tensor] = []
        for plane, row in zip(x.unbind(1), self.cholesky, strict=True):
            explained = sum(weight * known for weight, known in zip(row, planes, strict=False))
            planes.append((plane - explained) / row[len(planes)])
        return torch.stack(planes, 1), -self.cholesky.diag().log().sum() * x[0, 0].numel()

    def inverse(self, y: Tensor, context: Tensor | None = None) -> Mapped:
        x = torch.einsum("oc,nchw->nohw", self.cholesky, y)
        return x, self.cholesky.diag().log().sum() * y[0, 0].numel()
