"""Types at redis-cli through a pseudo-terminal, as a person would, against a router on the given port."""

import os
import pty
import select
import subprocess
import sys
import termios

PORT = sys.argv[1]
PATIENCE_SECONDS = 60

keyboard, terminal = pty.openpty()
termios.tcsetwinsize(terminal, (40, 200))
environment = os.environ | {"TERM": "xterm", "REDISCLI_HISTFILE": os.devnull, "REDISCLI_RCFILE": os.devnull}
cli = subprocess.Popen(["redis-cli", "-p", PORT], stdin=terminal, stdout=terminal, stderr=terminal, env=environment)


def expect(*texts: str) -> None:
    """Reads until the screen has shown each of the texts, in order."""
    screen = b""
    for text in texts:
        while text.encode() not in screen:
            assert select.select([keyboard], [], [], PATIENCE_SECONDS)[0], f"no {text!r} in {screen!r}"
            screen += os.read(keyboard, 65536)
        screen = screen.partition(text.encode())[2]


try:
    prompt = f"{PORT}> "
    expect(prompt)
    os.write(keyboard, b"setbit typed 100 1\r")
    expect("(integer) 0", prompt)
    # The hint for a command that Redis lacks can only have come from COMMAND DOCS.
    os.write(keyboard, b"bitclaim ")
    expect("key [LIMIT capacity] [COUNT count]")
    os.write(keyboard, b"seats count 2\r")
    expect("2) (integer) 1", prompt)
    os.write(keyboard, b"help bitquery count\r")
    expect("BITQUERY COUNT expression", prompt)
    os.write(keyboard, b"quit\r")
    assert cli.wait(PATIENCE_SECONDS) == 0
finally:
    cli.kill()
