"""Upgrades, resizes and repairs through Helm, starting from the first release's chart."""

from release import Release, wait_for
from waits import pod_of, servers, settled, uids, wipe
from writer import KEYS, restarts_routers


def install(release: Release) -> None:
    release.install(first=True)


@restarts_routers
def upgrade_from_the_first_release(release: Release) -> None:
    secrets = release.secrets()
    release.upgrade(*release.image)
    wait_for("feature level 2", lambda: all(shard["feature_level"] == 2 for shard in settled(release, 2, 3)))
    assert release.secrets() == secrets, "the generated secrets have changed"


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
    before = servers(release)
    release.upgrade("shards=3,replicas=3")
    settled(release, 3, 3)
    assert before.items() <= servers(release).items(), "a resize restarted a pod"


def scale_in(release: Release) -> None:
    release.upgrade("shards=2,replicas=3")
    assert sum(shard["keys"] for shard in settled(release, 2, 3)) == KEYS


def scale_out_over_retained_volumes(release: Release) -> None:
    claims = uids(release.get("pvc"))
    release.upgrade("shards=3,replicas=3")
    settled(release, 3, 3)
    assert len(claims) == 9 and uids(release.get("pvc")) == claims


@restarts_routers
def restart_everything(release: Release) -> None:
    before = servers(release)
    release.kubectl("rollout", "restart", "statefulset,deployment")
    release.await_rollouts()
    settled(release, 3, 3)
    assert not before.items() & servers(release).items()


def delete_a_volume(release: Release) -> None:
    before = {replica["id"] for replica in settled(release, 3, 3)[1]["replicas"]}
    wipe(release, "bitshard-shard-1-2")
    wait_for("a new replica", lambda: {replica["id"] for replica in settled(release, 3, 3)[1]["replicas"]} != before)


def drop_to_one_replica(release: Release) -> None:
    release.upgrade("shards=3,replicas=1")
    settled(release, 3, 1)


def roll_back(release: Release) -> None:
    release.helm("rollback")
    settled(release, 3, 3)


STEPS = [
    upgrade_from_the_first_release,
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
