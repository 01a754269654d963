"""Payoff schedules to simulate on."""

from importlib import import_module
from pkgutil import iter_modules

from rlpipe.tasks.base import Grid, Task

__all__ = ["TASKS", "Grid", "Task"]

TASKS: dict[str, type[Task]] = {
    member.name: member
    for module in iter_modules(__path__)
    for member in vars(import_module(f"{__name__}.{module.name}")).values()
    if isinstance(member, type) and issubclass(member, Task) and "name" in vars(member)
}
