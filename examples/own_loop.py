"""A zoo model is a plain nn.Module, so it trains in any loop."""

import torch

import zoo_core as zoo
from zoo_core.data import Vectors

x = torch.randn(4096, 2)
x[:, 1] = x[:, 0] ** 2 / 2 + x[:, 1] / 4 - 0.5  # A banana, whose entropy is 1.45 nats.

flow = zoo.build("maf", Vectors(shape=(2,)), layers=2, hidden=(64,))
optimizer = torch.optim.Adam(flow.parameters(), lr=5e-3)
for _ in range(5):
    for batch in x.split(128):
        optimizer.zero_grad()
        flow.loss(batch)["loss"].mean().backward()
        optimizer.step()

print(f"negative log-likelihood: {flow.loss(x)['loss'].mean():.2f} nats")
