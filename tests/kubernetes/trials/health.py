"""Takes replicas away, and reads what `cluster status --check`, the metrics and the readiness probe say."""

from datetime import UTC, datetime
from typing import Any

from release import Refused, Release, wait_for
from waits import pod_of, settled, wipe

HEALTHY, DEGRADED, DOWN = 0, 3, 4
# With the trials' values, a blank node that no shard wants is ready after 11 s. Its probe comes every 2 s.
NEW_NODE_READY_SECONDS = 18


def install(release: Release) -> None:
    release.install("router.count=1")


def scale_shard_0(release: Release, replicas: int, exit_code: int) -> None:
    def check() -> str:
        try:
            release.bitshard("cluster", "status", "--check")
        except Refused as refusal:
            return str(refusal)
        return "exit code 0"

    release.kubectl("scale", "statefulset/bitshard-shard-0", f"--replicas={replicas}")
    wait_for(f"exit code {exit_code} with {replicas} replicas", lambda: f"exit code {exit_code}" in check())


def report_a_missing_replica(release: Release) -> None:
    def voters_in_touch() -> float:
        leader = release.bitshard("cluster", "status")["shards"][0]["leader"]
        return leader and release.metric(pod_of(leader), "bitshard_node_voters_in_touch")

    scale_shard_0(release, 3, HEALTHY)
    scale_shard_0(release, 2, DEGRADED)
    wait_for("the pod to stop", lambda: "bitshard-shard-0-2" not in release.kubectl("get", "pods"))
    wait_for("the leader to miss a voter", lambda: voters_in_touch() == 2)


def is_ready_while_blank(release: Release, pod: str) -> bool:
    """Watches a wiped node until it is ready, or has run for longer than a new node needs."""

    def look() -> Any:
        for state in release.pods("node").get(pod, {}).get("status", {}).get("containerStatuses", []):
            if running := state["state"].get("running"):
                age = datetime.now(UTC) - datetime.fromisoformat(running["startedAt"])
                return (state["ready"] or age.total_seconds() > NEW_NODE_READY_SECONDS) and state
        return None

    return wait_for("the wiped node to run", look)["ready"]


def afterwards(release: Release) -> None:
    """stop shard 0, wipe a node that cannot rejoin without it, and bring both back"""
    scale_shard_0(release, 1, DOWN)
    wipe(release, "bitshard-shard-1-2")
    assert not is_ready_while_blank(release, "bitshard-shard-1-2"), "a wiped node was ready before it had rejoined"
    scale_shard_0(release, 3, HEALTHY)
    settled(release, 2, 3)


STEPS = [report_a_missing_replica]
