"""Uses each part of the protocol through psycopg and asyncpg, and prints what comes of it."""

import asyncio
import logging
import os
import threading

import asyncpg
import psycopg

URL = os.environ["DATABASE_URL"]

# psycopg warns if a pipeline's error arrives before it is closed, which depends on timing alone.
logging.getLogger("psycopg").setLevel(logging.ERROR)


def attempt(connection: psycopg.Connection, sql: str) -> None:
    try:
        print(connection.execute(sql.encode()).statusmessage)
    except psycopg.Error as error:
        print(error.sqlstate, error.diag.message_primary, error.diag.statement_position)
    print(connection.info.transaction_status.name)


def use_psycopg() -> None:
    db = psycopg.connect(URL, autocommit=True)
    db.execute("CREATE TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED, s text)")
    db.cursor().executemany("INSERT INTO t VALUES (%s, %s)", [(n, f"é{n}") for n in range(20)])
    for n in range(3):
        print(db.execute("SELECT s FROM t WHERE n = %s", [n], prepare=True, binary=True).fetchall())
    with db.cursor().copy("COPY t FROM STDIN") as copy:
        for n in range(100, 20_100):
            copy.write_row((n, "x" * 50))
    with db.cursor().copy("COPY (SELECT * FROM t ORDER BY n) TO STDOUT") as copy:
        print(sum(len(piece) for piece in copy))
    try:
        with db.cursor().copy("COPY t FROM STDIN") as copy:
            copy.write("not a number\tx\n" * 100_000)
    except psycopg.DataError as error:
        print(error.sqlstate)
    try:
        with db.pipeline():
            for n in ("50", "1/0", "51"):
                db.execute(f"INSERT INTO t VALUES ({n}, E'\\\\')".encode())
    except psycopg.DataError as error:
        print(error.sqlstate, db.execute("SELECT count(*) FROM t").fetchone())
    try:
        db.execute("INSERT INTO t VALUES (%s)", [1])
    except psycopg.IntegrityError as error:
        print(error.sqlstate)
    for sql in ("", "SELEC 1", "SELECT 1; SELECT nothing", "BEGIN; SELECT 1/0", "SELECT 1", "END"):
        attempt(db, sql)
    with db.transaction(), db.cursor("named") as cursor:
        print(cursor.execute("SELECT n FROM t ORDER BY n").fetchmany(3), cursor.fetchone())

    db.execute("LISTEN news")
    psycopg.connect(URL, autocommit=True).execute("NOTIFY news, 'hello'")
    print([(note.channel, note.payload) for note in db.notifies(stop_after=1)])

    def cancel_once_running() -> None:
        other = psycopg.connect(URL, autocommit=True)
        sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        while not other.execute(sleeping).fetchone():
            pass
        db.cancel_safe()

    canceller = threading.Thread(target=cancel_once_running)
    canceller.start()
    attempt(db, "SELECT pg_sleep(600)")
    canceller.join()


async def use_asyncpg() -> None:
    db = await asyncpg.connect(URL)
    await db.executemany("INSERT INTO t VALUES ($1, $2)", [(-1, "a"), (-2, None)])
    print(await db.copy_records_to_table("t", records=[(-3, "b")]))
    async with db.transaction():
        rows = db.cursor("SELECT n FROM t WHERE n < $1 ORDER BY n", 4, prefetch=2)
        print([row["n"] async for row in rows])
    await db.close()


use_psycopg()
asyncio.run(use_asyncpg())
