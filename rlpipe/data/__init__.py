"""From files to checked trials: `load_table` once for a study, then `bind` and `check_reading` for each model."""

from rlpipe.data.checks import Reading, check_reading
from rlpipe.data.coding.binding import bind
from rlpipe.data.needs import Cues, Layout, Needs
from rlpipe.data.table import Table, load_table
from rlpipe.data.trials import Kinds, Trials

__all__ = ["Cues", "Kinds", "Layout", "Needs", "Reading", "Table", "Trials", "bind", "check_reading", "load_table"]
