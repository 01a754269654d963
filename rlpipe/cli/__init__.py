"""The commands. Exit status: 0 done, 1 a fit or a check failed, 2 a bad config or data."""

from rlpipe.cli import stages, tools
from rlpipe.cli.app import app

__all__ = ["app", "stages", "tools"]
