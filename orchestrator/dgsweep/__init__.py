"""Which training method holds up on a text domain it has never seen, and how sure can you be?"""

from dgsweep.api import export, load, report, results, run
from dgsweep.errors import DgsweepError, InputError

__all__ = ["DgsweepError", "InputError", "export", "load", "report", "results", "run"]
