"""Keeps one account from filling the queue. Its other tasks wait at the gateway, where they delay nobody else."""

from collections.abc import Callable

from pixrinse.workers.queue.fairness import Turns

TARGET_WAIT_S = 0.2
FIRST_SIZE, MIN_SIZE = 16, 4
STEP_UP, STEP_DOWN = 0.5, 0.25


class Window:
    """How many tasks for one purifier an account may have in the queue.

    It widens while tasks are held back and the queue is quick, and narrows when the queue is slow. So a lone account
    keeps any number of workers busy, and a newcomer finds only a short wait.
    """

    def __init__(self, room: Callable[[], int]) -> None:
        self._room = room
        self._size: float = FIRST_SIZE
        self.turns = Turns(each=self.size)

    def size(self) -> int:
        room = self._room()
        return min(int(self._size), room - room // 4)

    def adapt(self, waited_s: float, ran_s: float) -> None:
        """Learns from one answered task. A wait as long as one batch cannot be helped."""
        if waited_s > max(TARGET_WAIT_S, ran_s):
            self._size = max(MIN_SIZE, self._size - STEP_DOWN)
        elif self.turns.waiting:
            self._size = min(self.size() + 1, self._size + STEP_UP)
