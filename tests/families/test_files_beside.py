"""A model's file may import those beside it, and they count as its code."""

import pytest

from rlpipe import InputError
from rlpipe.families.loading import digest, load


def test_editing_an_imported_file_changes_the_model_and_its_digest(tmp_path):
    (tmp_path / "model.py").write_text("import math\nfrom middle import size\nvalue = math.sqrt(size)")
    (tmp_path / "middle.py").write_text("import deepest\nimport model\nsize = deepest.size")
    seen = []
    for size in (4, 9):
        (tmp_path / "deepest.py").write_text(f"size = {size}")
        seen.append((load("model.py:value", tmp_path), digest("model.py:value", tmp_path)))
    assert [value for value, _ in seen] == [2, 3]
    assert seen[0][1] != seen[1][1]
    assert not (tmp_path / "__pycache__").exists()


def test_a_mistake_in_an_imported_file_is_placed_there(tmp_path):
    (tmp_path / "model.py").write_text("from helper import value")
    (tmp_path / "helper.py").write_text("\nvalue = 1 / 0")
    for _ in range(2):
        with pytest.raises(InputError, match=r"helper\.py:2: ZeroDivisionError"):
            load("model.py:value", tmp_path)
