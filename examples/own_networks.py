"""A VAE from your own encoder and decoder."""

from torch import nn

import zoo_core as zoo

LATENT = 8
# The encoder gives a mean and a log-variance for each latent; the decoder, a logit for each pixel.
encoder = nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 2 * LATENT))
decoder = nn.Sequential(nn.Linear(LATENT, 256), nn.ReLU(), nn.Linear(256, 784))

vae = zoo.train("vae", "mnist-mini", encoder=encoder, decoder=decoder, latent=LATENT, epochs=3)
print(f"test bound: {vae.metrics['neg_elbo']:.1f} nats")
print("samples:", vae.sample(16).shape)
