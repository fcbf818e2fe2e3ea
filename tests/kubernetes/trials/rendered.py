"""Resizes by `kubectl apply` of rendered manifests, starting from the first release's. Needs cluster-wide rights."""

import secrets
from collections.abc import Callable

from ballast import SMALL_NODES, ballast
from release import Refused, Release, assert_refused, wait_for
from waits import servers, settled
from writer import KEYS, restarts_routers

GUARD = "these pods may still hold data"
PRUNE = ["--prune", "--selector=app.kubernetes.io/instance=bitshard"]
# Pruning must keep to the trial's namespace.
PRUNE += [
    f"--prune-allowlist={kind}" for kind in ("apps/v1/StatefulSet", "batch/v1/Job", "policy/v1/PodDisruptionBudget")
]
# Keeps the pod that applies the layout from being scheduled. The running router stays, as its successor is stuck too.
STUCK = "router.nodeSelector.no-such=host"


def manifests(release: Release, shards: int, replicas: int, *settings: str, first: bool = False) -> str:
    # The first release has no limit on a shard's data.
    own = "auth.existingSecret=bitshard,router.count=1" + ("" if first else f",{SMALL_NODES}")
    chart = release.chart(own, f"shards={shards},replicas={replicas}", *settings, first=first)
    return release.run("helm", "template", "bitshard", *chart, *["--no-hooks"] * first)


def apply(release: Release, text: str, *flags: str) -> None:
    release.kubectl("apply", "--filename=-", *flags, stdin=text)


def is_allowed(attempt: Callable[..., object], *arguments: object) -> bool:
    try:
        attempt(*arguments)
    except Refused as refusal:
        assert GUARD in str(refusal), refusal
        return False
    return True


def await_the_guard(attempt: Callable[..., object], *arguments: object) -> None:
    """The guard hears of a ready pod by another way than `rollout status`, and so may be a moment behind."""
    wait_for("the guard to allow a removal", lambda: is_allowed(attempt, *arguments))


def converge(release: Release, text: str, *flags: str) -> None:
    """Does what the manual says: apply, wait for the layout, and apply again."""
    is_allowed(apply, release, text, *flags)
    release.kubectl("rollout", "status", "deployment/bitshard-layout", "--timeout=5m")
    await_the_guard(apply, release, text, *flags)


def install(release: Release) -> None:
    keys = ("cluster-secret", "read-token", "write-token", "admin-token")
    release.put_secret("bitshard", {key: secrets.token_hex() for key in keys})
    guard = f"bitshard-removal-guard.{release.namespace}"
    kinds = "validatingadmissionpolicybinding,validatingadmissionpolicy"
    release.cleanup.callback(release.kubectl, "delete", kinds, guard, "--ignore-not-found")
    apply(release, manifests(release, 1, 3, first=True))
    release.await_rollouts()


@restarts_routers
def upgrade_from_the_first_release(release: Release) -> None:
    apply(release, manifests(release, 1, 3), *PRUNE)
    release.await_rollouts()
    wait_for("feature level 2", lambda: settled(release, 1, 3)[0]["feature_level"] == 2)


def keep_replicas_until_they_have_left(release: Release) -> None:
    before, smaller = servers(release), manifests(release, 1, 1, STUCK)
    apply(release, smaller, "--dry-run=server")
    assert_refused(GUARD, apply, release, smaller)
    wait_for(
        "the new layout's pod", lambda: [pod["spec"]["hostname"] for pod in release.pods("layout").values()] == ["1x1"]
    )
    assert_refused(GUARD, apply, release, smaller, "--server-side", "--force-conflicts")
    assert before.items() <= servers(release).items()
    converge(release, manifests(release, 1, 1), *PRUNE)
    settled(release, 1, 1)


def scale_out(release: Release) -> None:
    before = servers(release)
    for shards in (2, 3):
        apply(release, manifests(release, shards, 1))
        settled(release, shards, 1)
    assert before.items() <= servers(release).items(), "a resize restarted a pod"


def keep_a_shard_whose_data_does_not_fit_elsewhere(release: Release) -> None:
    with ballast(release):
        before, smaller = servers(release), manifests(release, 1, 1)
        assert_refused(GUARD, apply, release, smaller, *PRUNE)
        # A failed container's last lines are in its pod's status.
        wait_for("`cluster apply` to refuse", lambda: "does not fit" in str(release.pods("layout")))
        assert_refused(GUARD, apply, release, smaller, *PRUNE)
        assert_refused(GUARD, release.kubectl, "delete", "statefulset/bitshard-shard-2")
        assert_refused(GUARD, release.kubectl, "scale", "statefulset/bitshard-shard-2", "--replicas=0")
        assert servers(release) == before
        converge(release, manifests(release, 3, 1), *PRUNE)


def return_to_an_earlier_layout_with_pruning(release: Release) -> None:
    converge(release, manifests(release, 2, 1), *PRUNE)
    assert sum(shard["keys"] for shard in settled(release, 2, 1)) == KEYS


def drop_a_shard_and_add_replicas_without_pruning(release: Release) -> None:
    converge(release, manifests(release, 1, 3))
    await_the_guard(release.kubectl, "delete", "statefulset/bitshard-shard-1")
    assert settled(release, 1, 3)[0]["keys"] == KEYS


def afterwards(release: Release) -> None:
    """uninstall, and install again on the kept volumes"""
    text = manifests(release, 1, 3)
    release.kubectl("delete", "--cascade=foreground", "service/bitshard-layout")
    release.kubectl("delete", "--filename=-", "--ignore-not-found", "--cascade=foreground", stdin=text)
    apply(release, text)
    release.await_rollouts()
    # The API server must not have stopped following the layout when the first guard went.
    assert_refused(GUARD, release.kubectl, "delete", "statefulset/bitshard-shard-0")


STEPS = [
    upgrade_from_the_first_release,
    keep_replicas_until_they_have_left,
    scale_out,
    keep_a_shard_whose_data_does_not_fit_elsewhere,
    return_to_an_earlier_layout_with_pruning,
    drop_a_shard_and_add_replicas_without_pruning,
]
