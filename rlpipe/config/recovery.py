"""The `recovery` section."""

from rlpipe.config.fields import Count, Section


class Recovery(Section):
    """The recovery study."""

    n_rep: Count = 200
    """The number of whole data sets to simulate and fit."""
    n_subjects: Count | None = None
    """The number of subjects in each. Default: as in the data or task."""
