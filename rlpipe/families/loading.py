"""Load a user's code from `file.py:name`, and blame its lines for what goes wrong in it."""

import ast
import builtins
import hashlib
import re
import sys
import traceback
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import RLock
from types import FrameType, ModuleType
from typing import Any

import torch

from rlpipe.errors import InputError, suggest

REFERENCE = re.compile(r"(.+\.py):(\w+)")
RESERVED = ("numpy", "rlpipe", "torch")
_DEFAULTS = RLock()  # PyTorch's are shared by all threads


def load(reference: str, folder: Path) -> Any:
    """The object that `file.py:name` names. The same text at the same path is run only once."""
    path, name = _split(reference, folder)
    members = vars(_module(path))
    if name not in members:
        module = members["__name__"]
        own = (key for key, x in members.items() if getattr(getattr(x, "step", x), "__module__", None) == module)
        raise InputError(f"{path} defines no '{name}'. {suggest(name, own)}")
    return members[name]


def digest(reference: str, folder: Path) -> str:
    """The reference with a hash of the file's code in place of its path."""
    path, name = _split(reference, folder)
    return f"{_hash(path)}:{name}"


def place(frames: Iterable[tuple[FrameType, int]], files: Collection[str]) -> str | None:
    """The first of these frames that lies in one of the files, as `file:line`."""
    return next((f"{frame.f_code.co_filename}:{n}" for frame, n in frames if frame.f_code.co_filename in files), None)


def last_line(error: BaseException, files: Collection[str]) -> str | None:
    """The last line in these files that led to the error."""
    return place(reversed(list(traceback.walk_tb(error.__traceback__))), files)


def blame(error: BaseException, files: Collection[str], otherwise: str) -> InputError:
    """The error, at the last line of the user's that led to it."""
    where = last_line(error, files) or otherwise
    if isinstance(error, InputError):
        return InputError(f"{where}: {error}")
    gist = str(error).strip().partition("\n")[0].rstrip(".")
    return InputError(f"{where}: {type(error).__name__}: {gist}. Correct that line.")


@contextmanager
def model_defaults() -> Iterator[None]:
    """Double precision, so that torch.tensor([0.7, 0.3]) is not rounded; and no `if` inside torch.distributions."""
    distribution = torch.distributions.Distribution
    with _DEFAULTS, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")  # a note to PyTorch's developers
        dtype, validate = torch.get_default_dtype(), distribution._validate_args
        torch.set_default_dtype(torch.float64)
        distribution.set_default_validate_args(False)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)
            distribution.set_default_validate_args(validate)


def _split(reference: str, folder: Path) -> tuple[Path, str]:
    if not (match := REFERENCE.fullmatch(reference)):
        raise InputError(f"cannot use '{reference}'. Write the file and a name in it, as in my_model.py:learner.")
    return (folder / Path(match[1]).expanduser()).resolve(), match[2]


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. The path is relative to the config.") from None


def _beside(path: Path, module: str) -> Path | None:
    """The file that an import means, if it lies in the same folder. Python's modules and RESERVED come first."""
    file = path.with_name(f"{module}.py")
    is_own = module not in sys.stdlib_module_names and module not in RESERVED and file != path and file.is_file()
    return file if is_own else None


def _hash(path: Path) -> str:
    """Of the file, and of those beside it that it imports, however indirectly."""
    files, digest = [path], hashlib.sha256()
    for file in files:
        digest.update(source := _read(file))
        for name in _imported(source):
            if (found := _beside(file, name)) and found not in files:
                files.append(found)
    return digest.hexdigest()


def _imported(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # running it says where
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                yield node.module


def _import(path: Path, name: str, *arguments: Any, **keywords: Any) -> ModuleType:
    file = _beside(path, name)
    return _module(file) if file else builtins.__import__(name, *arguments, **keywords)


def _module(path: Path) -> ModuleType:
    """Run from its text, since importing would leave bytecode behind, confuse files of one name, and miss edits."""
    name = f"_rlpipe_own_{hashlib.sha256(bytes(path) + _hash(path).encode()).hexdigest()[:16]}"
    if name in sys.modules:
        return sys.modules[name]
    module = sys.modules[name] = ModuleType(name)  # dataclasses and pydantic look their module up
    vars(module).update(__file__=str(path), __builtins__=vars(builtins) | {"__import__": partial(_import, path)})
    try:
        _run(path, module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _run(path: Path, module: ModuleType) -> None:
    try:
        with model_defaults():
            exec(compile(_read(path), path, "exec", dont_inherit=True), vars(module))
    except SyntaxError as error:
        where = f"{error.filename or path}:{error.lineno or 1}"
        raise InputError(f"{where}: {error.msg}. Correct the Python there.") from None
    except (Exception, SystemExit) as error:
        raise blame(error, [str(path)], str(path)) from None
