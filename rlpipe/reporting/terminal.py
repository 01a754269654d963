from contextlib import contextmanager
import polars as pl
class Terminal:
    def __init__(self, quiet): self.quiet=quiet
    @contextmanager
    def progress(self, label, total=None):
        yield lambda n: None
    def show_study(self, record, show_skipped): pass
    def show_saved(self, folder, record, stale): pass
    def show_stage(self, stage, results):
        if not self.quiet:
          with pl.Config(tbl_cols=20,tbl_rows=40,tbl_width_chars=200,float_precision=4):
            for t in {"fit":["fits","estimates"],"simulate":[],"recovery":["coverage"]}[stage]: print(getattr(results,t))
