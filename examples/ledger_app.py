"""An app: a ledger that refuses to stay overdrawn. ledger.py starts it inside a sandbox."""

from __future__ import annotations

from typing import Annotated

from redoubt.app import App

app = App("ledger")
entries: list[int] = []


def is_covered() -> bool:
    return sum(entries) >= 0


def strike_out(result: int) -> None:
    entries[result] = 0


@app.primitive(verify=is_covered, rollback=strike_out)
def book(cents: Annotated[int, "Negative for a payment."]) -> int:
    """Adds an entry, and returns its number."""
    entries.append(cents)
    return len(entries) - 1


@app.primitive(category="query", risk="low")
def balance() -> int:
    """Returns the sum of the entries."""
    return sum(entries)


app.serve()
