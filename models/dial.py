"""The rule that mixes a hardened classifier with the standard one, which is more accurate and easy to fool.

Where the hardened classifier's top logit leads by less than the dial, the standard one's probabilities are added to
the logits, times the dial. So whatever an attacker does to the standard classifier, an answer that leads by the dial
stands. Engines apply the rule to NumPy arrays and `Mixture` to torch tensors, so it is written for both.
"""

from typing import Any


def mix[Logits: Any](library: Any, hardened: Logits, standard: Logits, dial: float) -> Logits:
    """The logits of images of which the hardened classifier is unsure. `library` is numpy or torch."""
    weights = library.exp(standard - library.amax(standard, -1)[:, None])
    probabilities = weights / weights.sum(-1)[:, None]
    mixed: Logits = hardened + dial * probabilities
    return mixed
