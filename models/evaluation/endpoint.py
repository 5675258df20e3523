"""The service as the `query` threat meets it: the engine that serves, behind the guard against repeated queries."""

import asyncio
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from pixrinse.models.assurance.detection import probabilities
from pixrinse.models.assurance.guard import Guard, Query
from pixrinse.models.attacks.victim import Goal, Victim
from pixrinse.models.engines.base import Sample
from pixrinse.models.engines.noise import Floats, noise_seed
from pixrinse.models.evaluation.attacker import run_attack
from pixrinse.models.evaluation.budget import within_budget
from pixrinse.models.evaluation.spec import AttackSpec
from pixrinse.models.tensors import to_pixels

SMALLEST_SCORE = 1e-6  # Answers give six decimals.
LABEL_LEAD = 1e-3  # The answer names its class even where the scores tie.


class Endpoint:
    """Answers an attack's queries about a batch of images, and keeps the outcome.

    The attacker wins an image with any one answer that reaches the goal. No more is sent for that image.
    """

    def __init__(
        self, classify: Callable[[Sequence[Sample]], Floats], secret: str, attack: AttackSpec, clean: Tensor, goal: Goal
    ) -> None:
        self._classify = classify
        self._secret = secret
        self._attack = attack
        self._clean = clean
        self._goal = goal
        self._guard = Guard()
        self._open_rows = list(range(len(clean)))
        self._log_scores: dict[int, Floats] = {}
        self.pixels = to_pixels(clean)  # For each image, the query that won, or else the last.
        self.classes = [0] * len(clean)  # The answers to those.

    def meet(self, offline: Victim) -> None:
        """Runs the attack. One that needs gradients takes them from `offline`, and any other follows the scores."""
        model = offline.model
        if not self._attack.attack.gradients:
            model = self
            # Only a first image gets fine scores, and those would mislead a search among coarse ones.
            self(self._clean)
        run_attack(self._attack, Victim(model, service=self), self._clean, self._goal)

    def __call__(self, images: Tensor) -> Tensor:
        """The logarithms of the scores that the caller is given, for every class."""
        rows = self._open_rows
        if rows:
            sent = within_budget(self._clean[rows], images[rows].detach(), self._attack.norm, self._attack.epsilon)
            self.pixels[rows] = to_pixels(sent)
            asyncio.run(self._answer(rows))
            aims = self._goal.labels.tolist()
            self._open_rows = [row for row in rows if (self.classes[row] == aims[row]) != self._goal.targeted]
        log_scores = np.stack([self._log_scores[row] for row in range(len(images))])
        return torch.from_numpy(log_scores).to(images.device)

    async def _answer(self, rows: list[int]) -> None:
        queries = []
        for row in rows:
            sample = Sample(self.pixels[row], noise_seed(self.pixels[row], self._secret))
            queries.append(await self._guard.recognise(f"the attacker of image {row}", sample))
        first_draws = self._classify([query.sample for query in queries])  # In one batch, for speed.
        for row, query, first_draw in zip(rows, queries, first_draws, strict=True):
            logits = await self._guarded(query, first_draw)
            self.classes[row] = int(logits.argmax())
            scores = query.shown(probabilities(logits)).round(6)
            self._log_scores[row] = np.log(scores + SMALLEST_SCORE).astype(np.float32)
            self._log_scores[row][self.classes[row]] += LABEL_LEAD

    async def _guarded(self, query: Query, first_draw: Floats) -> Floats:
        async def run(sample: Sample) -> Floats:
            return first_draw if sample is query.sample else self._classify([sample])[0]

        return await self._guard.classify(query, "the purifier", run)
