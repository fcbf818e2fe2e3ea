"""Asks Helm for a scale-in whose data does not fit."""

import re

from ballast import MAX_DATA_MIB, SMALL_NODES, ballast
from release import Release, assert_refused
from waits import servers, settled
from writer import KEYS


def install(release: Release) -> None:
    release.install("shards=2,replicas=1,router.count=1", SMALL_NODES)


def refuse_a_scale_in_that_does_not_fit(release: Release) -> None:
    before = servers(release)
    with ballast(release):
        assert_refused("pre-upgrade", release.upgrade, "shards=1")
        log = release.kubectl("logs", "job/bitshard-shrink")
        size = re.search(r"does not fit: shard 0 holds .* and would hold ([\d.]+) MiB", log)
        assert size and float(size[1]) > MAX_DATA_MIB, log
        settled(release, 2, 1)
        assert servers(release) == before


def scale_in_once_the_data_fits(release: Release) -> None:
    release.upgrade("shards=1")
    assert settled(release, 1, 1)[0]["keys"] == KEYS


STEPS = [refuse_a_scale_in_that_does_not_fit, scale_in_once_the_data_fits]
