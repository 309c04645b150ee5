"""The one exception that the package raises on purpose."""


class HyperstripError(ValueError):
    """A problem that the user can fix; the message names the cause and the cure."""
