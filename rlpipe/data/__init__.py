"""From files to checked trials: `load_table` once for a study, then `bind` once for each model."""

from rlpipe.data.coding.binding import bind
from rlpipe.data.needs import Cues, Layout, Needs
from rlpipe.data.table import Table, load_table
from rlpipe.data.trials import Trials

__all__ = ["Cues", "Layout", "Needs", "Table", "Trials", "bind", "load_table"]
