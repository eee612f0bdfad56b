"""Makes text from a sandbox safe to put on a terminal."""

from __future__ import annotations


def printable(text: str) -> str:
    """Escapes control characters and direction overrides, and keeps newlines and tabs."""
    if text.isprintable():
        return text
    text = text.replace("\r\n", "\n")
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
