"""Real bitshard processes for the tests of the Python client and of the console. $BITSHARD names the program."""

import contextlib
import itertools
import json
import os
import re
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
PROGRAM = os.path.abspath(os.environ["BITSHARD"])
# Below the ports that the kernel gives to connections, so that none is taken before its server starts.
PORTS = itertools.count(20_000 + os.getpid() % 10_000)
TOKENS = {f"BITSHARD_{role.upper()}_TOKEN": f"the-{role}-token" for role in ("read", "write", "admin")}
IMPORT = (
    "--id-column user --time-column at --dictionary users --where env=prod --key-pattern active:%F "
    "--key-pattern ev:%{event}:%F --property country:%{country} --property exp:%{variant} --sum spend=amount"
)


def wait_for(look, what):
    deadline = time.monotonic() + 60
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def free_address():
    while True:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", next(PORTS))) as listener:
            return f"127.0.0.1:{listener.getsockname()[1]}"


def is_ready(http):
    try:
        return urllib.request.urlopen(f"http://{http}/readyz", timeout=10).status == 200
    except OSError:
        return False


class Up:
    """`bitshard up`, found by the banner that it prints."""

    def __init__(self, process):
        self.process = process
        banner = "".join(process.stdout.readline() for _ in range(5))
        self.console, self.grpc = (re.search(rf"  {name} +(\S+)", banner)[1] for name in ("console", "gRPC"))

    def run(self, *words, env=None):
        command = [PROGRAM, *words, "--server", self.grpc]
        return subprocess.run(
            command, check=True, stdout=subprocess.PIPE, text=True, env=os.environ | (env or {})
        ).stdout

    def json(self, *words):
        return json.loads(self.run(*words, "--json"))

    def import_events(self, env=None):
        self.run("import", str(CHECKOUT / "examples/events.csv"), *IMPORT.split(), env=env)


@pytest.fixture
def start(tmp_path):
    """Starts a subcommand that serves until the test ends."""
    processes = []

    def start(*words, env=None):
        options = {"stdout": subprocess.PIPE, "text": True, "cwd": tmp_path, "env": os.environ | (env or {})}
        processes.append(subprocess.Popen([PROGRAM, *words], **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def start_up(start):
    ports = [word for flag in ("--grpc", "--resp", "--http") for word in (flag, "127.0.0.1:0")]
    return lambda *flags, env=None: Up(start("up", *ports, *flags, env=env))


@pytest.fixture
def up(start_up):
    return start_up()


@pytest.fixture
def tls_flags(tmp_path):
    """Writes cert.pem, a certificate for localhost that is its own authority."""
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run([*command, *subject], cwd=tmp_path, check=True, capture_output=True)
    return ["--tls-cert", "cert.pem", "--tls-key", "key.pem"]
