"""A sandbox's forks."""

from __future__ import annotations

from ._link import Link


class Forks:
    _link: Link
