#!/usr/bin/env python3
"""Takes the chart through its life on a real cluster, under continuous writes. Needs helm, kubectl and redis-py.

It works in a new namespace, which it deletes at the end, and only on the cluster that --kubeconfig names.
"""

import argparse
import time
from pathlib import Path
from typing import Any

from release import Release, wait_for
from writer import KEYS, Writer

SLOTS = 16_384


def pod_of(address: str) -> str:
    return address.partition(".")[0]


def uids(objects: dict[str, Any]) -> dict[str, str]:
    return {name: found["metadata"]["uid"] for name, found in objects.items()}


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


def reach_routers_by_both_services(release: Release) -> None:
    settled(release, 2, 3)
    for service in ("bitshard", "bitshard-grpc"):
        token = "--token-file=/etc/bitshard/read-token"
        answer = release.bitshard("query", "count", "writes:0 | writes:1", f"--server={service}:50051", token)
        assert answer["counts"][0]["count"] > 0
    slices = release.get("endpointslices", "kubernetes.io/service-name=bitshard-grpc").values()
    listed = {endpoint["targetRef"]["name"] for found in slices for endpoint in found["endpoints"]}
    assert listed == set(release.pods("router")) and len(listed) == 2, listed


def delete_a_leader(release: Release) -> None:
    release.kubectl("delete", "pod", pod_of(settled(release, 2, 3)[0]["leader"]))
    settled(release, 2, 3)


def scale_out(release: Release) -> None:
    before = uids(release.pods("node") | release.pods("router"))
    release.resize(3, 3)
    settled(release, 3, 3)
    assert before.items() <= uids(release.pods("node") | release.pods("router")).items(), "a resize restarted a pod"


def scale_in(release: Release) -> None:
    release.resize(2, 3)
    assert sum(shard["keys"] for shard in settled(release, 2, 3)) == KEYS


def scale_out_over_retained_volumes(release: Release) -> None:
    claims = uids(release.get("pvc"))
    release.resize(3, 3)
    settled(release, 3, 3)
    assert len(claims) == 9 and uids(release.get("pvc")) == claims


def restart_everything(release: Release) -> None:
    before = uids(release.pods("node") | release.pods("router"))
    for workload in release.kubectl("rollout", "restart", "statefulset,deployment", "--output=name").split():
        release.kubectl("rollout", "status", workload, "--timeout=10m")
    release.kubectl("wait", "--for=delete", "--timeout=2m", *(f"pod/{name}" for name in before if "router" in name))
    settled(release, 3, 3)
    assert not before.items() & uids(release.pods("node") | release.pods("router")).items()


def delete_a_volume(release: Release) -> None:
    lost = settled(release, 3, 3)[1]["replicas"][0]
    pod = pod_of(lost["address"])
    release.kubectl("delete", "pvc", f"data-{pod}", "--wait=false")
    release.kubectl("delete", "pod", pod)
    wait_for(
        "a new replica", lambda: lost["id"] not in [found["id"] for found in settled(release, 3, 3)[1]["replicas"]]
    )


def drop_to_one_replica(release: Release) -> None:
    release.resize(3, 1)
    settled(release, 3, 1)


def roll_back(release: Release) -> None:
    release.helm("rollback")
    settled(release, 3, 3)


STEPS = [
    reach_routers_by_both_services,
    delete_a_leader,
    scale_out,
    scale_in,
    scale_out_over_retained_volumes,
    restart_everything,
    delete_a_volume,
    drop_to_one_replica,
    roll_back,
]


def live(release: Release) -> None:
    began = time.monotonic()
    release.install()
    secrets = release.secrets()
    writer = Writer(release, secrets["write-token"])
    writer.start()
    try:
        writer.await_progress()
        for step in STEPS:
            print(f"{time.monotonic() - began:3.0f} s: {step.__name__.replace('_', ' ')}", flush=True)
            step(release)
            writer.await_progress()
            writer.verify()
            assert release.secrets() == secrets, "the generated secrets have changed"
    finally:
        writer.finish()
    print(
        f"{time.monotonic() - began:3.0f} s: {len(writer.acknowledged)} of {writer.sent} writes acknowledged;", end=" "
    )
    print("none lost, none doubled")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kubeconfig", required=True, type=Path, metavar="FILE")
    parser.add_argument("--image", required=True, metavar="NAME:TAG", help="an image that the cluster can run")
    parser.add_argument("--set", action="append", default=[], metavar="VALUE=X", help="as for helm")
    arguments = parser.parse_args()
    if not arguments.kubeconfig.is_file():
        parser.error(f"{arguments.kubeconfig} is not a file")
    repository, _, tag = arguments.image.rpartition(":")
    release = Release(arguments.kubeconfig, [f"image.repository={repository}", *arguments.set])
    release.values.append(f"--set-string=image.tag={tag}")
    try:
        live(release)
    except BaseException:
        release.report()
        raise
    finally:
        release.kubectl("delete", "namespace", release.namespace, "--wait=false", "--ignore-not-found")


if __name__ == "__main__":
    main()
