"""Turns on TLS inside a running cluster and for its clients, and then replaces every certificate and the authority.

The first step is also the upgrade from the first release's chart.
"""

import time

from certificates import issue
from release import Release, assert_refused
from waits import change_files, servers, settled
from writer import restarts_routers

DAY_SECONDS = 86_400


def install(release: Release) -> None:
    release.install("shards=1,router.count=1", first=True)
    issue(release.folder, "first", "first-ca", days=30)
    issue(release.folder, "second", "second-ca", days=90)
    for secret in ("inside", "clients"):
        put(release, secret, "first", "first-ca")


def read(release: Release, *names: str) -> str:
    return "".join((release.folder / f"{name}.crt").read_text() for name in names)


def put(release: Release, secret: str, name: str, *authorities: str) -> None:
    key = (release.folder / f"{name}.key").read_text()
    release.put_secret(secret, {"tls.crt": read(release, name), "tls.key": key, "ca.crt": read(release, *authorities)})


def days_left(release: Release, pod: str, certificate: str) -> int:
    ends = release.metric(pod, f'bitshard_certificate_expiry_timestamp_seconds{{certificate="{certificate}"}}')
    return round((ends - time.time()) / DAY_SECONDS)


@restarts_routers
def offer_tls_everywhere(release: Release) -> None:
    assert_refused("First upgrade with clusterTls.mode=prefer", release.upgrade, "clusterTls.secretName=inside")
    inside, clients = "clusterTls.secretName=inside,clusterTls.mode=prefer", "tls.secretName=clients,tls.optional=true"
    release.upgrade(*release.image, inside, clients)


def move_the_clients_to_tls(release: Release) -> None:
    release.client = release.client._replace(authority=read(release, "first-ca", "second-ca"))


@restarts_routers
def require_tls(release: Release) -> None:
    release.upgrade("clusterTls.mode=require,tls.optional=false")
    settled(release, 1, 3)
    plain = ["cluster", "status", "--cluster-tls-mode=accept"]
    assert_refused("does not answer", release.bitshard, *plain)
    assert_refused("First upgrade with clusterTls.mode=prefer", release.upgrade, "clusterTls.secretName=")


def replace_the_authority_and_every_certificate(release: Release) -> None:
    before = servers(release)
    change_files(release, lambda: put(release, "inside", "first", "first-ca", "second-ca"))
    change_files(release, lambda: put(release, "inside", "second", "first-ca", "second-ca"))
    change_files(release, lambda: put(release, "inside", "second", "second-ca"))
    change_files(release, lambda: put(release, "clients", "second", "second-ca"), ("router",))
    release.client = release.client._replace(authority=read(release, "second-ca"))
    assert {days_left(release, pod, "cluster") for pod in before} == {90}
    assert {days_left(release, pod, "client") for pod in release.pods("router")} == {90}
    settled(release, 1, 3)
    assert servers(release) == before


STEPS = [offer_tls_everywhere, move_the_clients_to_tls, require_tls, replace_the_authority_and_every_certificate]
