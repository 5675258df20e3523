"""The Wiener filter, in the frequency domain."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# An orthonormal change of basis from RGB to brightness, red-blue and green-magenta.
OPPONENT = F.normalize(torch.tensor([[1.0, 1.0, 1.0], [1.0, 0.0, -1.0], [-1.0, 2.0, -1.0]]), dim=1)

# A photo's power at f cycles a pixel is near PHOTO_POWER / f^2 in those channels (fitted to ImageNet training photos).
PHOTO_POWER = torch.tensor([3e-3, 1.3e-4, 3e-5])

MIN_SIGMA = 0.03  # With no noise added, a perturbation of about 8/255 still counts as noise.


class WienerFilter(nn.Module):
    """Adds white noise of `sigma` to each opponent channel, then applies the linear filter of least squared error.

    The FFT is taken once, of a basis, and applied as a matrix product, which CPU engines run several times faster
    than their own FFT. The gain is real and even, so the real (Hartley) form of the spectrum is enough. `rows` and
    `columns` are (size, input size) matrices that resample the image first, at no extra cost.
    """

    opponent: Tensor
    basis: Tensor
    rows: Tensor
    columns: Tensor
    sigma: Tensor
    inverse_power: Tensor

    def __init__(self, rows: Tensor, columns: Tensor, sigma: Tensor, enabled: bool = True) -> None:
        super().__init__()
        self.size = len(rows)
        self.adds_noise = bool(sigma.any())
        fourier = torch.fft.fft(torch.eye(len(rows)), norm="ortho")
        basis = fourier.real - fourier.imag  # Symmetric, and its own inverse.
        frequency = torch.fft.fftfreq(len(rows))
        inverse_power = (frequency[:, None] ** 2 + frequency**2) / PHOTO_POWER.view(3, 1, 1)
        constants = {
            "opponent": OPPONENT.clone(),
            "basis": basis,
            "rows": basis @ rows,
            "columns": (basis @ columns).T.contiguous(),
            "sigma": sigma.view(3, 1, 1),
            "inverse_power": inverse_power * enabled,
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        # The transform is orthonormal, so white noise in the spectrum is white noise in the pixels.
        return self.restore(self.spectrum(images) + self.sigma * noise, self.sigma)

    def spectrum(self, images: Tensor) -> Tensor:
        return mix_channels(self.opponent, self.rows @ (images @ self.columns))

    def restore(self, spectrum: Tensor, sigma: Tensor) -> Tensor:
        """The filtered image, from a spectrum that holds white noise of `sigma`."""
        gain = 1 / (1 + sigma.clamp(min=MIN_SIGMA) ** 2 * self.inverse_power)
        return self.basis @ (mix_channels(self.opponent.T, gain * spectrum) @ self.basis)


def mix_channels(matrix: Tensor, images: Tensor) -> Tensor:
    return (matrix @ images.flatten(2)).view_as(images)
