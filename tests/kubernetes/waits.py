"""Waiting for a release's pods and cluster to reach a state."""

import time
from collections.abc import Callable
from typing import Any

from release import Release, wait_for

SLOTS = 16_384


def pod_of(address: str) -> str:
    return address.partition(".")[0]


def uids(objects: dict[str, Any]) -> dict[str, str]:
    return {name: found["metadata"]["uid"] for name, found in objects.items()}


def servers(release: Release) -> dict[str, str]:
    """The pods of nodes and routers, each with what a restart would change."""
    return uids(release.pods("node") | release.pods("router"))


def settled(release: Release, shards: int, replicas: int) -> Any:
    """Waits until the cluster has this shape, with every node a ready voter, and returns its shards."""
    names = {f"bitshard-shard-{shard}-{replica}" for shard in range(shards) for replica in range(replicas)}

    def look() -> Any:
        pods = release.pods("node")
        states = [state for pod in pods.values() for state in pod["status"].get("containerStatuses", [])]
        assert not any(state["restartCount"] for state in states), "a node has crashed"
        if set(pods) != names or sum(state["ready"] for state in states) != len(names):
            return None
        status = release.bitshard("cluster", "status")
        members = [replica for shard in status["shards"] for replica in shard["replicas"]]
        voting = all(replica["role"] in ("leader", "follower") for replica in members)
        placed = sorted(pod_of(replica["address"]) for replica in members) == sorted(names)
        led = all(shard["leader"] for shard in status["shards"])
        return voting and placed and led and not status["slots_to_move"] and status["shards"]

    found = wait_for(f"{shards} shards of {replicas}", look)
    assert sum(shard["slots"] for shard in found) == SLOTS, found
    assert all(shard["slots"] and shard["keys"] for shard in found), found
    return found


def wipe(release: Release, pod: str) -> None:
    """Replaces a node's volume as the manual says, and waits until the old pod is gone."""
    release.kubectl("delete", "pvc", f"data-{pod}", "--wait=false")
    release.kubectl("delete", "pod", pod)


def change_files(
    release: Release, change: Callable[[], None], components: tuple[str, ...] = ("node", "router")
) -> None:
    """Changes a Secret, and waits until every pod of these components has reloaded its files."""
    pods = [pod for component in components for pod in release.pods(component)]

    def reloads(pod: str) -> int:
        return release.kubectl("logs", pod).count('"reloaded"')

    before = {pod: reloads(pod) for pod in pods}
    change()
    # A pod that changes gets its files at once, and not only in the kubelet's next round.
    release.kubectl("annotate", "--overwrite", "pods", *pods, f"bitshard-test/changed={time.time()}")
    for pod in pods:
        wait_for(f"{pod} to reload", lambda pod=pod: reloads(pod) > before[pod])
