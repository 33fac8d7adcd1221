"""A stored matrix, scaled and surveyed. Every rank makes one."""

from dataclasses import replace

from drcli.binding.job import Progress
from drcli.errors import CannotStreamError
from drcli.formats.stored import StoredArray
from drcli.formats.stored_sparse import StoredSparse
from drcli.rounding import Constraints
from drcli.rounding.survey import share
from drcli.streaming.blocks import Blocks
from drcli.streaming.dense import DenseStream
from drcli.streaming.scaling import scale
from drcli.streaming.sparse import SparseStream
from drcli.streaming.stream import Stream, StreamSettings

_SURVEY_SHARE = 0.6  # of the progress bar; cutting a sparse matrix into blocks takes the rest


class StreamedProblem:
    """To be rounded by `method`, or checked if that is None. May raise CannotStreamError."""

    stream: Stream
    blocks: Blocks | None = None  # of a sparse matrix that is to be rounded

    def __init__(
        self,
        values: StoredArray | StoredSparse,
        constraints: Constraints,
        settings: StreamSettings,
        method: str | None,
        progress: Progress | None = None,
    ) -> None:
        if method == "stochastic" and not values.is_dense:
            # Its random numbers go by an entry's place in the file.
            raise CannotStreamError("stochastic rounds a sparse matrix whole")
        values, self.scaled_up = scale(values, settings, constraints, progress)
        if method is None:
            # A rounded copy is mostly stored as its input is, and takes as much to decompress.
            settings = replace(settings, reserve=settings.reserve + values.working_bytes)
        self.settings = settings
        if isinstance(values, StoredArray):
            self.stream = DenseStream(values, settings)
            self.stream.survey(progress)
            return
        self.stream = stream = SparseStream(values, settings, checked=method is None)
        stream.survey(share(progress, 0, _SURVEY_SHARE if method else 1))
        if method:
            self.blocks = Blocks(stream, settings, share(progress, _SURVEY_SHARE, 1))
