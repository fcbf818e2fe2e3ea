"""Times the Python client and the console: python tests/benchmark/clients.py target/release/bitshard

Needs the packages of tests/requirements.txt, the client installed, redis-cli and chromium.
"""

import contextlib
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import bitshard
import numpy
import pandas
from playwright.sync_api import sync_playwright

PROGRAM = sys.argv[1]
IMPORT = "--id-column user --time-column at --dictionary users --key-pattern active:%F --property country:%{country}"
RANDOM = numpy.random.default_rng(1)


@contextlib.contextmanager
def up():
    """Yields the console's URL, the gRPC address and the Redis port."""
    with tempfile.TemporaryDirectory() as folder:
        ports = [word for flag in ("--grpc", "--resp", "--http") for word in (flag, "127.0.0.1:0")]
        server = subprocess.Popen([PROGRAM, "up", "--data", folder, *ports], stdout=subprocess.PIPE, text=True)
        try:
            banner = "".join(server.stdout.readline() for _ in range(5))
            yield [re.search(line, banner)[1] for line in (r"console +(\S+)", r"gRPC +(\S+)", r"Redis +\S+:(\d+)")]
        finally:
            server.kill()
            server.wait()


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def run_import(server, file, flags):
    subprocess.run([PROGRAM, "import", file, "--server", server, *flags.split()], check=True, stdout=subprocess.DEVNULL)


def loading(folder):
    ids, file = RANDOM.integers(0, 100_000_000, 20_000_000), folder / "ids.txt"
    pandas.Series(ids).to_csv(file, index=False, header=False)
    as_list, distinct = ids.tolist(), len(numpy.unique(ids))
    with up() as (_, server, _), bitshard.Client(server) as client:
        ways = {
            "bitshard import": lambda: run_import(server, file, "--key ids"),
            "Python, from an array": lambda: client.load("ids", ids),
            "Python, from a list": lambda: client.load("ids", as_list),
        }
        times = {name: [] for name in ways}
        for name, load in list(ways.items()) * 3:
            times[name].append(timed(load))
            assert client.bit_count("ids") == distinct and client.delete("ids")
        for name, seconds in times.items():
            print(f"| {name} | {len(ids) / statistics.median(seconds) / 1e6:.1f}M ids/s |")


def pages():
    with up() as (console, _, port):
        commands = "".join(f"SETBIT user:{number}:flags 7 1\r\n" for number in range(1_000_000))
        subprocess.run(
            ["redis-cli", "-p", port, "--pipe"], input=commands.encode(), check=True, stdout=subprocess.DEVNULL
        )

        def fetch(path, expected):
            assert expected in urllib.request.urlopen(console + path).read().decode(), path

        for path, expected in [
            ("keys", "1,000,000 keys"),
            ("keys?after=user:5", "user:500000:flags"),
            ("keys?search=77777", "19 keys"),
            ("", "user:*:*"),
            ("suggestions?word=77777", "user:177777:flags"),
        ]:
            first, *later = (timed(fetch, path, expected) * 1000 for _ in range(10))
            print(f"| /{path} | {first:.0f} ms the first time, then {statistics.median(later):.0f} ms |")


def from_file_to_chart(folder, page):
    rows, file = 1_000_000, folder / "events.csv"
    users, seconds = RANDOM.integers(0, 100_000, rows), numpy.sort(RANDOM.integers(0, 60 * 86_400, rows))
    times = pandas.Timestamp("2026-01-01") + pandas.to_timedelta(seconds, unit="s")
    pandas.DataFrame({"user": [f"user{it}" for it in users], "at": times, "country": users % 50}).to_csv(
        file, index=False
    )
    start = time.perf_counter()
    with up() as (console, server, _):
        run_import(server, file, IMPORT)
        page.goto(console)
        page.get_by_role("link", name="Retention").click()
        page.locator(".chart svg").wait_for()
        print(f"| From starting `up` to a chart of a file of {rows:,} events | {time.perf_counter() - start:.1f} s |")


with tempfile.TemporaryDirectory() as work, sync_playwright() as playwright:
    loading(Path(work))
    pages()
    from_file_to_chart(Path(work), playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page())
