"""Room on disk for what does not fit in memory."""

import os
import tempfile
from typing import BinaryIO


def scratch_folder() -> str:
    # /tmp is often memory in disguise, and counts against a job's limit.
    usual = "/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
    return os.environ.get("TMPDIR") or usual


def scratch_file(size: int, what: str) -> BinaryIO:
    """A file without a name, which goes when it is closed. `what` will put `size` bytes in it."""
    return tempfile.TemporaryFile(dir=scratch_folder())
