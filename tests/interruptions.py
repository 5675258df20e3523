"""Stops a training run part of the way, as Ctrl-C does."""

from contextlib import contextmanager

import pytest

from pixrinse.models.training import loop
from pixrinse.models.training.checkpoints import Checkpoint


@contextmanager
def interrupted_after(rounds):
    """The run inside must get as far as saving that many rounds."""

    def save_and_stop(self, progress, save=Checkpoint.save):
        save(self, progress)
        if progress.rounds_done == rounds:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_and_stop)
        patch.setattr(loop, "SAVE_EVERY_S", -1)
        yield
