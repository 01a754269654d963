"""What a run returns: tidy tables, and the record of how they were made."""

from rlpipe.results.results import MODEL_RECOVERY, Frame, Results, part_name
from rlpipe.results.status import Status, is_usable
from rlpipe.results.tables import DECLARED, ROW_KEYS, TABLES

__all__ = ["DECLARED", "MODEL_RECOVERY", "ROW_KEYS", "TABLES", "Frame", "Results", "Status", "is_usable", "part_name"]
