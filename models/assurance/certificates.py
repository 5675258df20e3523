"""The statistics of randomized smoothing (Cohen et al., 2019). They need no torch, so that gateways can run them.

Let g(x) be the likeliest class of x + sigma * noise. If it has probability p > 1/2, then g gives it for every image
within an L2 distance of sigma * Phi^-1(p) from x. Votes give a bound on p, which fails with probability alpha.
"""

import math
import secrets
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from pixrinse.models.assurance.sampling import Sampling, Verdict
from pixrinse.models.engines.base import Sample
from pixrinse.models.errors import CallerError
from pixrinse.models.images import Pixels
from pixrinse.models.profile import Profile

KIND = "diffusion"  # It sees an image only as image + sigma * noise.


@dataclass(frozen=True)
class Smoother:
    purifier: str
    sigma: float

    def judge(self, votes: NDArray[np.int64], sampling: Sampling) -> Verdict:
        """`votes` has a class for each of `sampling.draws` independent draws."""
        assert len(votes) == sampling.draws
        selected = int(np.bincount(votes[: -sampling.samples]).argmax())
        count = int(np.count_nonzero(votes[-sampling.samples :] == selected))
        bound = lower_bound(count, sampling.samples, sampling.alpha)
        if bound <= 0.5:
            return Verdict(class_id=None, radius_l2=0, votes=count)
        radius = self.sigma * NormalDist().inv_cdf(bound)
        return Verdict(class_id=selected, radius_l2=math.floor(radius * 1e6) / 1e6, votes=count)

    def largest_radius(self, sampling: Sampling) -> float:
        """What unanimous votes certify."""
        return self.judge(np.zeros(sampling.draws, np.int64), sampling).radius_l2


def find_smoother(profile: Profile, purifier: str | None = None) -> Smoother:
    """By default, the profile's certifier, or else its first purifier of the kind."""
    sigmas = {}
    for name, spec in profile.manifest.purifiers.items():
        sigma = spec.settings.get("sigma")
        # With a dial, the standard classifier sees the image without noise, so the bound would not hold.
        if spec.kind == KIND and isinstance(sigma, int | float) and not spec.dial:
            sigmas[name] = sigma
    if purifier and purifier not in profile.manifest.purifiers:
        raise CallerError("unknown_purifier", f"The purifiers are {', '.join(profile.manifest.purifiers)}.")
    certifier = profile.manifest.certifier
    name = purifier or (certifier if certifier in sigmas else next(iter(sigmas), ""))
    if name not in sigmas:
        offered = f"Use {' or '.join(sigmas)}." if sigmas else "This profile has none: see `pixrinse train diffusion`."
        raise CallerError(
            "not_certifiable", f"A certificate needs a purifier of the kind {KIND}, with no dial. {offered}"
        )
    return Smoother(name, sigmas[name])


def voting_sample(pixels: Pixels, draws: int) -> Sample:
    """Its noise is the operating system's: the bound holds only for noise that is independent of the image."""
    return Sample(pixels, secrets.randbits(128), draws=draws)


def lower_bound(successes: int, trials: int, alpha: float) -> float:
    """Clopper-Pearson, one-sided: the p at which so many successes or more have probability alpha, from below."""
    counts = np.arange(trials + 1)
    log_factorial = np.array([math.lgamma(count + 1) for count in range(trials + 1)])
    log_ways = (log_factorial[-1] - log_factorial - log_factorial[::-1])[successes:]
    counts, low, high = counts[successes:], 0.0, 1.0
    for _ in range(40):
        p = (low + high) / 2
        log_tail = np.logaddexp.reduce(log_ways + counts * math.log(p) + (trials - counts) * math.log1p(-p))
        low, high = (p, high) if log_tail <= math.log(alpha) else (low, p)
    return low
