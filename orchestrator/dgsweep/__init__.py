"""Which training method holds up on a text domain it has never seen, and how sure can you be?"""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow


def results(out: str | PathLike[str]) -> "pyarrow.Table":
    """One row per trial of the sweep in a store, as `dgsweep results` prints them."""
    from dgsweep.analysis.results import results_table
    from dgsweep.analysis.study import Study

    return results_table(Study.open(str(out)))
