"""Changes the generated cluster secret and a token, without restarting a pod or breaking a connection."""

import redis
from release import Client, Release, assert_refused
from waits import change_files, servers, settled
from writer import connection


def install(release: Release) -> None:
    release.install("shards=1,router.count=1")


def change_the_cluster_secret(release: Release) -> None:
    before, old = servers(release), release.secrets()

    def take(step: str, settle_seconds: int = 0) -> None:
        release.upgrade(f"auth.rotate.cluster-secret={step},auth.settleSeconds={settle_seconds}")

    change_files(release, lambda: take("add"))
    assert_refused("try again in", take, "finish", settle_seconds=3600)
    change_files(release, lambda: take("finish"))

    status = ["cluster", "status", "--cluster-secret-file=/dev/stdin"]
    assert_refused("secret", release.bitshard, *status, stdin=old["cluster-secret"])
    new = release.secrets()
    release.bitshard(*status, "--check", stdin=new["cluster-secret"])
    assert new | {"cluster-secret": old["cluster-secret"]} == old
    settled(release, 1, 3)
    assert servers(release) == before


def change_the_write_token(release: Release) -> None:
    before, old, cluster_secret = servers(release), release.client, release.secrets()["cluster-secret"]
    change_files(release, lambda: release.upgrade("auth.rotate.write-token=add"), ("router",))
    added = release.secrets()
    release.upgrade()
    assert release.secrets() == added and added["cluster-secret"] == cluster_secret, "a repeated step changed a secret"
    with connection(release, old) as client:
        client.ping()
    release.client = Client(added["write-token.new"])
    change_files(release, lambda: release.upgrade("auth.rotate.write-token=finish"), ("router",))
    assert release.secrets()["write-token"] == release.client.token
    try:
        with connection(release, old) as client:
            client.ping()
    except redis.AuthenticationError:
        assert servers(release) == before
    else:
        raise AssertionError("the old token is still accepted")


STEPS = [change_the_cluster_secret, change_the_write_token]
