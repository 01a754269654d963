from pathlib import Path

import pytest

from rlpipe.config import Columns, Data
from rlpipe.data import Needs, bind, load_table


@pytest.fixture
def read(tmp_path):
    """Load and bind: `source` is a frame, a path, one file's content, or contents by file name."""

    def read(source, needs=None, own=None, wanted=(), **data):
        files = {"a.csv": source} if isinstance(source, str | bytes) else source
        if isinstance(files, dict):
            for name, content in files.items():
                (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
            source = next(iter(files))
        config = Data(**{"path": str(source) if isinstance(source, Path) else source} | data)
        table = load_table(config, tmp_path, wanted)
        read.table = table
        return bind(table, config, Columns(**own or {}), needs or Needs({"choice": 2}), "m")

    return read
