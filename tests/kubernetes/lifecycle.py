#!/usr/bin/env python3
"""Takes the chart through its life on a real cluster, under continuous writes.

Each trial works in a new namespace, which it deletes at the end, and only on the cluster that --kubeconfig names.
Needs helm, kubectl, openssl, redis-py, PyYAML and the git history.
"""

import argparse
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from release import Client, Release
from trials import backups, credentials, health, helm, rendered, sizes, tls
from writer import Writer

# A trial has `install` and STEPS, and may have `afterwards`, which runs once the writes have stopped.
# The longest come first, so that trials which run side by side end at about the same time.
TRIALS = {
    "helm": helm,
    "rendered": rendered,
    "backups": backups,
    "tls": tls,
    "credentials": credentials,
    "health": health,
    "sizes": sizes,
}


def live(name: str, release: Release) -> None:
    trial = TRIALS[name]
    began = last = time.monotonic()

    def done(text: str) -> None:
        nonlocal last
        print(f"{name}: {time.monotonic() - last:3.0f} s: {text}", flush=True)
        last = time.monotonic()

    trial.install(release)
    release.client = Client(release.secrets()["write-token"])
    writer = Writer(release)
    writer.start()
    try:
        writer.await_progress()
        done("install")
        for step in trial.STEPS:
            tally = writer.new_tally()
            step(release)
            writer.await_progress()
            writer.verify()
            done(f"{step.__name__.replace('_', ' ')} ({tally})")
            assert not tally.breaks or hasattr(step, "may_break_connections"), tally.breaks
    finally:
        writer.finish()
    if hasattr(trial, "afterwards"):
        trial.afterwards(release)
        writer.verify()
        done(trial.afterwards.__doc__)
    writes = f"{len(writer.acknowledged)} of {writer.sent} writes acknowledged; none lost, none doubled"
    print(f"{name}: passed in {time.monotonic() - began:.0f} s: {writes}", flush=True)


def passes(options: argparse.Namespace, name: str) -> bool:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        release = Release(options, Path(folder), cleanup)
        release.create_namespace()
        try:
            live(name, release)
        except Exception:  # noqa: BLE001 (a failed trial does not hide the others)
            print(f"{name}: FAILED\n{traceback.format_exc()}{release.report()}", flush=True)
            return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kubeconfig", required=True, type=Path, metavar="FILE")
    parser.add_argument("--image", required=True, metavar="NAME:TAG", help="an image that the cluster can run")
    parser.add_argument("--first-image", metavar="NAME:TAG", help="release 0.1, to upgrade from [default: --image]")
    parser.add_argument("--set", action="append", default=[], metavar="VALUE=X", help="as for helm")
    parser.add_argument("--trial", action="append", choices=TRIALS, help="may be repeated [default: all]")
    parser.add_argument("--s3-at", metavar="IP", help="also back up to a seaweedfs, started at this local address")
    parser.add_argument("--jobs", type=int, default=3, metavar="N", help="trials that run at once [default: 3]")
    options = parser.parse_args()
    if not options.kubeconfig.is_file():
        parser.error(f"{options.kubeconfig} is not a file")
    with ProcessPoolExecutor(options.jobs) as pool:
        outcomes = {name: pool.submit(passes, options, name) for name in options.trial or TRIALS}
    if failed := [name for name, passed in outcomes.items() if not passed.result()]:
        sys.exit(f"FAILED: {', '.join(failed)}")


if __name__ == "__main__":
    main()
