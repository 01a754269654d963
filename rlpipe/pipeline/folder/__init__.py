"""The results folder: reading it, changing it without loss, and knowing whose it is."""

from rlpipe.pipeline.folder.record import FORMAT_VERSION, STALE, is_whole, read_record
from rlpipe.pipeline.folder.writing import Files, commit, locked, open_results

__all__ = ["FORMAT_VERSION", "STALE", "Files", "commit", "is_whole", "locked", "open_results", "read_record"]
