"""Put computed text into a chapter's prose."""

from myst_nb import glue


def quote(**texts: object) -> None:
    """Make each text available to the role {glue:text}`name`; nbval checks it like any output."""
    for name, text in texts.items():
        glue(name, str(text), display=False)
