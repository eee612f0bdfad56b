"""db.* on SQLite, and on a real PostgreSQL."""

import asyncio
import contextlib
import datetime
import decimal
import os
import shutil
import sqlite3
import uuid

import pytest

import redoubt
from app_servers import PASSWORD, logged, scratch_postgres, shared_sandbox

APP = "grep -als 'builtin-ap[p].db' /proc/[0-9]*/cmdline | cut -d/ -f3"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


@pytest.fixture(scope="module")
def postgres():
    with scratch_postgres() as server:
        yield server


@pytest.fixture(scope="module")
def sb(postgres):
    with shared_sandbox(host_port=postgres.port, env={"DATABASE_URL": postgres.dsn}) as sandbox:
        yield sandbox


@pytest.fixture
def lite(sb, request):
    db = sb.database(f"{request.function.__name__}.db")
    db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT NOT NULL DEFAULT 'x')")
    assert db.execute("INSERT INTO t VALUES (1, 'a'), (2, 'b')") == 2
    return db


@pytest.fixture
def pg(sb, postgres):
    db = sb.database(dsn=postgres.dsn)
    db.execute("DROP TABLE IF EXISTS t CASCADE")
    db.execute("CREATE TABLE t (id serial PRIMARY KEY, name text NOT NULL DEFAULT 'x')")
    assert db.execute("INSERT INTO t (name) VALUES ('a'), ('b')") == 2
    return db


@pytest.fixture(params=["lite", "pg"])
def db(request, sb):
    return request.getfixturevalue(request.param)


def test_rows_columns_and_arguments(db):
    result = db.query("SELECT id, name, id, 7 AS id_2 FROM t ORDER BY 1; -- all")
    assert result.columns == ["id", "name", "id_3", "id_2"]
    assert [list(row.values()) for row in result.rows] == [[1, "a", 1, 7], [2, "b", 2, 7]]
    assert [column["nullable"] for column in result.to_dict()["columns"]][1::2] == [False, True]
    assert not result.limited
    nasty = "'); DROP TABLE t; -- é"
    assert db.execute("UPDATE t SET name = $1 WHERE id = $2 RETURNING id", nasty, 2) == 1
    assert db.query("SELECT id FROM t WHERE name = $1", nasty).rows == [{"id": 2}]
    assert db.query("SELECT * FROM t WHERE id = 9").rows == []
    endless = db.query(ENDLESS + "SELECT i FROM n")
    assert (len(endless.rows), endless.limited) == (100, True)
    with pytest.raises(redoubt.InvalidError, match="1 placeholders, and there are 0"):
        db.query("SELECT * FROM t WHERE id = $1")
    with pytest.raises(redoubt.InternalError, match="absent"):
        db.query("SELECT * FROM absent")


def test_the_wrong_kind_of_statement_changes_nothing(db):
    for sql in [
        "DELETE FROM t",
        "/* SELECT */ DELETE FROM t RETURNING id",
        "WITH x AS (SELECT 1) DELETE FROM t RETURNING id",
        "SELECT 1; DELETE FROM t",
        "DROP TABLE t",
        "COMMIT",
        " ",
        "-- nothing",
    ]:
        with pytest.raises(redoubt.InvalidError):
            db.query(sql)
    for sql in "SELECT * FROM t", "DELETE FROM t; DELETE FROM t":
        with pytest.raises(redoubt.InvalidError):
            db.execute(sql)
    assert db.query("SELECT count(*) AS n, 'DELETE; x' AS s FROM t").rows[0]["n"] == 2


def test_what_would_end_with_the_call_is_refused(lite, pg):
    """Or a ROLLBACK would seem to take back what has been committed."""
    both = ["BEGIN", "/* first */ begin transaction", "COMMIT", "ROLLBACK", "END"]
    for db, statements in [
        (lite, ["SAVEPOINT a", "PRAGMA foreign_keys = on"]),
        (pg, ["START TRANSACTION", "ABORT", "SET search_path = other", "SET ROLE NONE"]),
    ]:
        for sql in both + statements:
            with pytest.raises(redoubt.InvalidError, match="connection of its own"):
                db.execute(sql)
        db.execute("VACUUM")
    lite.execute("PRAGMA user_version = 7")
    assert lite.query("PRAGMA user_version").rows == [{"user_version": 7}]
    assert pg.execute("DO $$ BEGIN DELETE FROM t; COMMIT; END $$") == 0
    assert pg.query("SELECT * FROM t").rows == []


def test_foreign_keys_are_enforced(db):
    db.execute("DROP TABLE IF EXISTS child")
    db.execute("CREATE TABLE child (parent integer REFERENCES t)")
    db.execute("INSERT INTO child VALUES (1)")
    with pytest.raises(redoubt.RedoubtError, match=r"(?i)foreign key"):
        db.execute("INSERT INTO child VALUES (9)")


def test_the_schema(db):
    db.execute("CREATE UNIQUE INDEX by_name ON t (name, id)")
    db.execute("CREATE VIEW v AS SELECT name FROM t")
    schema = db.schema()
    table, view = [each for each in schema["tables"] if each["name"] in "tv"]
    assert "CREATE TABLE" in table["ddl"]
    assert "PRIMARY KEY" in table["ddl"]
    assert "CREATE VIEW" in view["ddl"]
    key, name = table["columns"]
    assert (key["name"], key["type"].lower(), key["primary_key"]) == ("id", "integer", True)
    assert (name["nullable"], name["default"][:3]) == (False, "'x'")
    (index,) = [each for each in schema["indexes"] if each["name"] == "by_name"]
    assert (index["table"], index["columns"], index["unique"]) == ("t", ["name", "id"], True)


def test_sqlite_values(lite):
    sql = "SELECT 9007199254740991, 9007199254740993, 1.5, 9e999, NULL, x'00ff', x'', ?, ?"
    assert list(lite.query(sql, b"\x01", 2**62).rows[0].values()) == [
        *(9007199254740991, "9007199254740993", 1.5, "Infinity", None),
        *({"base64": "AP8="}, {"base64": ""}, {"base64": "AQ=="}, str(2**62)),
    ]
    with pytest.raises(redoubt.TooLargeError):
        lite.query("SELECT zeroblob(7000000)")


def test_dates_decimals_and_uuids_are_arguments(lite, pg):
    values = [datetime.datetime(2020, 2, 3, 4, 5, 6), decimal.Decimal("0.1"), uuid.UUID(int=1)]
    moment, _, name = texts = [str(value) for value in values]
    assert list(lite.query("SELECT ?, ?, ?", *values).rows[0].values()) == texts
    row = pg.query("SELECT $1::timestamp, $2::numeric, $3::uuid", *values).rows[0]
    assert list(row.values()) == [moment, 0.1, name]


def test_sqlite_has_the_usual_virtual_tables(lite):
    lite.execute("CREATE VIRTUAL TABLE words USING fts5(name)")
    lite.execute("CREATE VIRTUAL TABLE spans USING rtree(id, low, high)")
    copy = "INSERT INTO words VALUES (new.name); INSERT INTO spans VALUES (new.id, 0, 1);"
    lite.execute(f"CREATE TRIGGER copy AFTER INSERT ON t BEGIN {copy} END")
    assert lite.execute("INSERT INTO t VALUES (3, 'green tea')") == 1
    assert lite.query("SELECT * FROM words('tea')").rows == [{"name": "green tea"}]
    assert lite.query("SELECT id FROM spans WHERE high > 0").rows == [{"id": 3}]
    for sql in "DELETE FROM words", "INSERT INTO words(words) VALUES ('optimize')":
        with pytest.raises(redoubt.InvalidError):
            lite.query(sql)


def test_a_sqlite_path_is_as_any_files(sb):
    sb.database("~/mine.db").execute("CREATE TABLE t (a)")
    assert sb.run("test -s ~/mine.db").ok
    with pytest.raises(redoubt.InvalidError, match="end with the call"):
        sb.database(":memory:").execute("CREATE TABLE t (a)")


def test_postgres_values(pg):
    values = {
        "true": True,
        "9007199254740993": "9007199254740993",
        "'NaN'::float8": "NaN",
        "0.1::float4": 0.1,
        "12.50": 12.5,
        "0.12345678901234567890": "0.12345678901234567890",
        "'NaN'::numeric": "NaN",
        "'\\x00ff'::bytea": {"base64": "AP8="},
        """'{"a": [1]}'::jsonb""": {"a": [1]},
        "ARRAY[[1, 2], [3, NULL]]": [[1, 2], [3, None]],
        "ARRAY['a,\"b']": ['a,"b'],
        "'{}'::int[]": [],
        "'2020-02-03'::date": "2020-02-03",
        "''": "",
        "NULL::int": None,
        "$1::bytea": {"base64": "AQ=="},
    }
    row = pg.query("SELECT " + ", ".join(values), b"\x01").rows[0]
    assert list(row.values()) == list(values.values())


def test_sqlite_lets_a_read_write_no_file(sb, lite):
    before = sorted(os.listdir(sb.workspace))
    for sql in [
        "VACUUM INTO 'copy.db'",
        "ATTACH 'other.db' AS other",
        "PRAGMA journal_mode = wal",
        "PRAGMA query_only = off",
        "CREATE TEMP TABLE x (a)",
    ]:
        with pytest.raises(redoubt.InvalidError, match="read-only"):
            lite.query(sql)
    assert len(lite.query("PRAGMA table_info(t)").rows) == 2
    assert len(lite.query("SELECT * FROM json_each('[1, 2, 3]')").rows) == 3
    with pytest.raises(redoubt.NotFoundError, match=r"typo\.db"):
        sb.database("typo.db").query("SELECT 1")
    with pytest.raises(redoubt.InternalError, match="no such table"):
        sb.database("typo.db").execute("DELETE FROM t")
    assert sorted(os.listdir(sb.workspace)) == before


def test_a_database_in_wal_mode_gains_no_files(sb):
    folder = sb.workspace / "wal ?#%"
    folder.mkdir()
    with contextlib.closing(sqlite3.connect(folder / "live", isolation_level=None)) as live:
        live.executescript(
            "PRAGMA journal_mode = wal; CREATE TABLE t (a); INSERT INTO t VALUES (1)"
        )
        assert sb.database(folder / "live").query("SELECT a FROM t").rows == [{"a": 1}]
        for suffix in "", "-wal":
            shutil.copy(f"{folder}/live{suffix}", f"{folder}/crashed{suffix}")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert len(before) == 3
    for name in "live", "crashed":
        assert sb.database(folder / name).query("SELECT a FROM t").rows == [{"a": 1}]
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_postgres_keeps_a_read_from_writing(pg):
    pg.execute(
        "CREATE OR REPLACE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM t; SELECT 1'"
    )
    for sql in [
        "WITH gone AS (DELETE FROM t RETURNING id) SELECT * FROM gone",
        "SELECT * INTO copied FROM t",
        "SELECT setval('t_id_seq', 99)",
        "SELECT nextval('t_id_seq')",
        "SELECT wipe()",
        "SELECT set_config('transaction_read_only', 'off', false), wipe()",
        "SELECT * FROM t FOR UPDATE",
        "EXPLAIN ANALYZE DELETE FROM t",
        "DO $$ BEGIN COMMIT; DELETE FROM t; END $$",
        "COPY t TO STDOUT",
    ]:
        with pytest.raises(redoubt.InvalidError, match="read-only"):
            pg.query(sql)
    state = "SELECT count(*), (SELECT last_value FROM t_id_seq), to_regclass('copied') FROM t"
    assert list(pg.query(state).rows[0].values()) == [2, 2, None]
    pg.execute("SELECT wipe()")
    pg.execute("SELECT setval('t_id_seq', 99)")
    pg.execute("VACUUM t")
    assert list(pg.query(state).rows[0].values()) == [0, 99, None]


def test_a_timeout_stops_sqlite(lite):
    with pytest.raises(redoubt.TimedOutError, match="stopped"):
        lite.execute(ENDLESS + "UPDATE t SET name = (SELECT max(i) FROM n)", timeout=0.1)
    assert lite.execute("DELETE FROM t WHERE name = 'a'") == 1


def test_a_timeout_and_a_cancellation_stop_postgres(pg, postgres, workspace, eventually):
    def sleeping():
        return pg.query("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'").rows

    with pytest.raises(redoubt.TimedOutError):
        pg.query("SELECT pg_sleep(600)", timeout=0.5)
    eventually(lambda: not sleeping())

    async def cancel():
        async with redoubt.AsyncSandbox(workspace, host_port=postgres.port) as sb:
            call = asyncio.ensure_future(
                sb.database(dsn=postgres.dsn).query("SELECT pg_sleep(600)")
            )
            await asyncio.to_thread(eventually, sleeping)
            call.cancel()
            await asyncio.to_thread(eventually, lambda: not sleeping())

    asyncio.run(cancel())


def test_a_password_is_neither_logged_nor_shown(sb, postgres):
    address = f"127.0.0.1:{postgres.port}"
    for connection in [
        {"dsn": f"postgres://ada:{PASSWORD}x@{address}/postgres"},
        {"dsn": f"postgres://ada:1/{PASSWORD}@{address}/postgres"},
        {"dsn": f"postgres://ada:%zz{PASSWORD}@{address}/postgres"},
        {"dsn": f"host=127.0.0.1 port=1 password={PASSWORD}"},
        {"dsn": f"host=127.0.0.1 password=a {PASSWORD}"},
        {"dsn": postgres.dsn, "dialect": "sqlite"},
        {"path": postgres.dsn},
        {"dsn_env": postgres.dsn},
    ]:
        with pytest.raises(redoubt.RedoubtError) as raised:
            sb.call("db.query", connection=connection, query="SELECT 1")
        assert PASSWORD not in str(raised.value)
    for connection in {"dsn": postgres.dsn}, {"dsn_env": "DATABASE_URL"}, {"dialect": "postgres"}:
        assert sb.call("db.query", connection=connection, query="SELECT 1 AS a") == [{"a": 1}]
    log = logged(sb)
    assert "SELECT 1 AS a" in log
    assert PASSWORD not in log


def test_the_policy_holds(make_sandbox, workspace, home, postgres):
    for path in workspace / "hidden.db", workspace / "protected.db", home.parent / "outside.db":
        with contextlib.closing(sqlite3.connect(path)) as made:
            made.execute("CREATE TABLE t (a)")
    sb = make_sandbox(hide="hidden.db", protect="protected.db", net="allow")
    assert sb.database("protected.db").query("SELECT * FROM t").rows == []
    with pytest.raises(redoubt.DeniedError, match="--protect"):
        sb.database("protected.db").execute("DROP TABLE t")
    with pytest.raises(redoubt.DeniedError, match="--hide"):
        sb.database("hidden.db").schema()
    with pytest.raises(redoubt.NotFoundError, match="--ro"):
        sb.database(home.parent / "outside.db").schema()
    with pytest.raises(redoubt.UnreachableError, match="host_port"):
        sb.database(dsn=postgres.dsn).schema()
    with pytest.raises(redoubt.DeniedError, match=r"--allow db\.test"):
        sb.database(dsn="postgres://db.test/x").schema()


def test_the_app_is_no_job_and_stands_in_nothings_way(sb, lite, eventually):
    before = sb.checkpoint()
    lite.execute("DELETE FROM t")
    assert sb.jobs() == []
    sb.restore(before)
    assert len(lite.query("SELECT * FROM t").rows) == 2
    assert sb.python().run("open('made', 'w').close(); 1 / 0", atomic=True).rolled_back
    with sb.fork() as fork:
        name = "test_the_app_is_no_job_and_stands_in_nothings_way.db"
        assert fork.database(name).execute("DELETE FROM t") == 2
    assert len(lite.query("SELECT * FROM t").rows) == 2

    pid = int(sb.run(APP).stdout)
    sb.run(f"kill -9 {pid}", check=True)
    eventually(lambda: not sb.run(f"test -e /proc/{pid}").ok)  # its last thread too
    assert len(lite.query("SELECT * FROM t").rows) == 2


def test_the_app_goes_when_it_is_idle(make_sandbox, eventually):
    sb = make_sandbox(env={"REDOUBT_APP_IDLE": "50ms"})
    sb.database("a.db").execute("CREATE TABLE t (a)")
    eventually(lambda: not sb.run(APP).stdout)
    assert sb.database("a.db").execute("INSERT INTO t VALUES (1)") == 1
