"""What a user allows a walk or a surface, and the refusal beyond that."""

from typing import NamedTuple

from hyperstrip.errors import HyperstripError

MAX_PIECES = 2_000_000


def too_many(limit: int, what: str, cure: str) -> HyperstripError:
    return HyperstripError(
        f"the {what} has more than max_pieces = {limit:,} pieces. {cure}, or raise max_pieces."
    )


class Effort(NamedTuple):
    """What a user allows a walk."""

    max_pieces: int
    threads: int
    progress: bool
