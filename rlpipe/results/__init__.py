"""What a run returns: tidy tables, and the record of how they were made."""

from rlpipe.results.results import ADVICE, MODEL_RECOVERY, ROW_KEYS, TABLES, Frame, Results, advice, part_name

__all__ = ["ADVICE", "MODEL_RECOVERY", "ROW_KEYS", "TABLES", "Frame", "Results", "advice", "part_name"]
