"""Payoff schedules to simulate on."""

from rlpipe.tasks.bandits import Bandit2Arm, Reversal
from rlpipe.tasks.base import Grid, Task

__all__ = ["TASKS", "Grid", "Task"]

TASKS: dict[str, type[Task]] = {task.name: task for task in (Bandit2Arm, Reversal)}
