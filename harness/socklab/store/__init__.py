"""The folder of a run: how it is written, and how runs of every version are read."""

from socklab.store.stored import StoredRun
from socklab.store.writer import RunWriter

__all__ = ["RunWriter", "StoredRun"]
