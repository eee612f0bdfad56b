"""A sandbox's apps: those that have registered, and the built-in ones."""

from __future__ import annotations

import binascii
import os
from typing import Any, Generic, TypeVar

from . import _arguments
from ._errors import InvalidError, TimedOutError
from ._frames import AnyPath
from ._link import Link
from ._operation import Awaiting, Blocking, operation
from ._record import Field, Record, each, integer, text
from ._results import Denial


class AppPrimitive(Record):
    """A primitive that a program in the sandbox has registered."""

    _quiet = ("app_id", "input_schema", "output_schema")

    name = Field(text)
    app_id = Field(text)
    description = Field(text)
    input_schema: Field[dict[str, Any]] = Field(dict)
    output_schema: Field[dict[str, Any]] = Field(dict)
    status = Field(text)
    """`active`, or `unavailable` from a call that could not reach it until it registers again."""


class Rows(Record):
    """The result of a query."""

    _always = ("rows",)

    columns = Field(each(lambda column: text(column["name"])))
    rows: Field[list[dict[str, Any]]] = Field(each(dict))
    limited = Field(bool)
    """Whether there are more."""


class Page(Record):
    """What a browser shows."""

    _quiet = ("text",)

    url = Field(text)
    status = Field(integer)
    title = Field(text)
    markdown = Field(text)
    truncated = Field(bool)
    denials = Field(each(Denial))
    text = Field(text)


def _argument(value: object) -> object:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return {"base64": binascii.b2a_base64(value, newline=False).decode()}
    # Going by the module's name spares importing it.
    if type(value).__module__ in ("datetime", "decimal", "uuid"):
        return str(value)
    return value


class _Database:
    def __init__(self, link: Link, connection: dict[str, str]) -> None:
        self._link = link
        self._connection = connection

    async def _call(self, method: str, timeout: float | None, **params: object) -> dict[str, Any]:
        common = {"connection": self._connection, "timeout_s": _arguments.timeout(timeout)}
        return await self._link.call(method, {**common, **params})

    @operation
    async def query(self, sql: str, *args: object, timeout: float | None = None) -> Rows:
        """Returns up to 100 rows of a statement, which the database keeps from writing."""
        values = [_argument(value) for value in args]
        return Rows(await self._call("db.query_readonly", timeout, query=sql, args=values))

    @operation
    async def execute(self, sql: str, *args: object, timeout: float | None = None) -> int:
        """Runs one statement that changes the database, and returns how many rows it affected."""
        values = [_argument(value) for value in args]
        result = await self._call("db.execute", timeout, query=sql, args=values)
        return integer(result.get("rows_affected"))

    @operation
    async def schema(self, *, timeout: float | None = None) -> dict[str, Any]:
        """Returns its `tables`, views among them, and its `indexes`."""
        return await self._call("db.schema", timeout)


class Database(_Database, Blocking):
    """A database, from `Sandbox.database`."""


class AsyncDatabase(_Database, Awaiting):
    """A database, from `AsyncSandbox.database`."""


class _Browser:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._session: str | None = None

    async def _call(self, method: str, timeout: float | None, **params: object) -> dict[str, Any]:
        if self._session is None and method != "browser.goto":
            raise InvalidError("this browser has no page", "call goto first")
        common = {"session_id": self._session, "timeout_s": _arguments.timeout(timeout)}
        return await self._link.call(method, {**common, **params})

    @operation
    async def goto(self, url: str, *, timeout: float | None = None) -> Page:
        """Loads an http or https page, under the sandbox's network policy.

        If the tab has ended, this opens another, which has none of its cookies.
        """
        try:
            page = await self._call("browser.goto", timeout, url=url)
        except InvalidError as error:
            if self._session is None or not str(error).startswith("unknown browser session"):
                raise
            self._session = None
            page = await self._call("browser.goto", timeout, url=url)
        self._session = page["session_id"]
        return Page(page)

    @operation
    async def read(self, *, timeout: float | None = None) -> Page:
        """Returns the page as it is now."""
        return Page(await self._call("browser.read", timeout))

    @operation
    async def extract(self, selector: str, *, timeout: float | None = None) -> str:
        """Waits for an element that matches a CSS selector, and returns its text."""
        return text((await self._call("browser.extract", timeout, selector=selector)).get("text"))

    @operation
    async def click(self, selector: str, *, timeout: float | None = None) -> str:
        """Clicks an element, waits for any page that this loads, and returns the URL."""
        return text((await self._call("browser.click", timeout, selector=selector)).get("url"))

    @operation
    async def screenshot(self, *, full_page: bool = False, timeout: float | None = None) -> bytes:
        """Returns a PNG image of the window, or of the whole page."""
        image = await self._call("browser.screenshot", timeout, full_page=full_page)
        return binascii.a2b_base64(text(image.get("image_base64")))


class Browser(_Browser, Blocking):
    """A tab with cookies of its own, from `Sandbox.browser`."""


class AsyncBrowser(_Browser, Awaiting):
    """A tab with cookies of its own, from `AsyncSandbox.browser`."""


def _connection(path: AnyPath | None, dsn: str | None, dsn_env: str | None) -> dict[str, str]:
    given = {"path": None if path is None else os.fsdecode(path), "dsn": dsn, "dsn_env": dsn_env}
    return {key: value for key, value in given.items() if value is not None}


DatabaseT = TypeVar("DatabaseT", Database, AsyncDatabase)
BrowserT = TypeVar("BrowserT", Browser, AsyncBrowser)


class _Apps(Generic[DatabaseT, BrowserT]):
    _link: Link
    _database: type[DatabaseT]
    _browser: type[BrowserT]

    @operation
    async def apps(self, app_id: str | None = None, *, wait: float = 0) -> list[AppPrimitive]:
        """Lists the primitives that apps have registered, or those of one app.

        If none is active, it waits up to `wait` seconds for one, and then raises `TimedOutError`.
        """
        listed = await self._link.call("app.list", {"app_id": app_id, "wait_s": wait})
        found = each(AppPrimitive)(listed.get("app_primitives"))
        if wait and not any(primitive.status == "active" for primitive in found):
            raise TimedOutError(f"{app_id or 'an app'} has not registered", "see its job's output")
        return found

    def database(
        self, path: AnyPath | None = None, *, dsn: str | None = None, dsn_env: str | None = None
    ) -> DatabaseT:
        """Names a SQLite file, or PostgreSQL's DSN, or the sandbox's variable that holds one."""
        return self._database(self._link, _connection(path, dsn, dsn_env))

    def browser(self) -> BrowserT:
        """Returns a new tab of the sandbox's Chromium, which ends after five idle minutes."""
        return self._browser(self._link)


class Apps(_Apps[Database, Browser]):
    _database = Database
    _browser = Browser


class AsyncApps(_Apps[AsyncDatabase, AsyncBrowser]):
    _database = AsyncDatabase
    _browser = AsyncBrowser
