"""The config: its keys, and reading it with errors that name the line. Imports nothing heavy."""

from rlpipe.config.data import Columns, Data, Join
from rlpipe.config.fields import Count, Label, Number, Positive, Probability, Section, Spread
from rlpipe.config.load import load_config
from rlpipe.config.models import Fit, ModelConfig, ParameterConfig, Truth
from rlpipe.config.problems import validated
from rlpipe.config.recovery import Recovery, Require, Sweep
from rlpipe.config.study import STAGES, Compare, Config, Simulate, Stage, TaskConfig, json_schema

__all__ = [
    "STAGES",
    "Columns",
    "Compare",
    "Config",
    "Count",
    "Data",
    "Fit",
    "Join",
    "Label",
    "ModelConfig",
    "Number",
    "ParameterConfig",
    "Positive",
    "Probability",
    "Recovery",
    "Require",
    "Section",
    "Simulate",
    "Spread",
    "Stage",
    "Sweep",
    "TaskConfig",
    "Truth",
    "json_schema",
    "load_config",
    "validated",
]
