"""Runs each line of its input in one DuckDB in memory. Prints the seconds that it took, and its rows' integers."""

import sys
import time

import duckdb

database = duckdb.connect()
database.execute("SET enable_progress_bar = false")
for line in sys.stdin:
    start = time.perf_counter()
    rows = database.execute(line).fetchall()
    print(time.perf_counter() - start, *(cell for row in rows for cell in row), flush=True)
