"""Backs up on a schedule and by hand, and restores. The backups go to a volume and, with --s3-at, to a bucket."""

import json
import re
import secrets
import socket
import subprocess
from typing import Any

from certificates import issue
from release import Client, Refused, Release, assert_refused, wait_for
from writer import connection

LAST_BACKUP = "bitshard_router_last_backup_timestamp_seconds"
S3_PORT = 8333


def volume(release: Release) -> str:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "backups"}, "spec": spec}
    release.kubectl("create", "--filename=-", stdin=json.dumps(claim))
    return "backup.url=,backup.claimName=backups"


def bucket(release: Release) -> str:
    address, key, secret = release.options.s3_at, secrets.token_hex(8), secrets.token_hex()
    identity = {"name": "trial", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (release.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    weed = ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-master.volumeSizeLimitMB=64", "-master.telemetry=false"]
    weed += ["-s3", "-s3.config=s3.json", f"-s3.ip.bind={address}", f"-s3.port={S3_PORT}", "-s3.port.iceberg=0"]
    weed += ["-ip.bind=127.0.0.1", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    server = release.cleanup.enter_context(subprocess.Popen(weed, cwd=release.folder, stderr=subprocess.DEVNULL))
    release.cleanup.callback(server.kill)

    def listens() -> bool:
        assert server.poll() is None, "seaweedfs has stopped"
        with socket.socket() as probe:
            return probe.connect_ex((address, S3_PORT)) == 0

    wait_for("seaweedfs", listens)
    create = "s3.bucket.create -name backups\n"
    subprocess.run(
        ["weed", "shell", "-master=127.0.0.1:9333"], input=create, text=True, capture_output=True, check=True
    )
    release.put_secret("s3", {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret})
    endpoint = f"backup.env.AWS_ENDPOINT_URL=http://{address}:{S3_PORT}"
    return f"backup.url=s3://backups/trial/,backup.existingSecret=s3,{endpoint}"


def install(release: Release) -> None:
    place = bucket(release) if release.options.s3_at else volume(release)
    issue(release.folder, "tls", "ca", days=1)
    release.put_secret(
        "inside", {name: (release.folder / name).read_text() for name in ("tls.crt", "tls.key", "ca.crt")}
    )
    # The pods that back up have every setting that could keep them from starting or from reaching the nodes.
    settings = "clusterTls.secretName=inside,serviceAccount.create=true,podSecurityContext.runAsUser=1000680000"
    release.install("replicas=1,router.count=1,backup.keep=1", place, settings)


def last_backup(release: Release) -> float:
    return release.metric(min(release.pods("router")), LAST_BACKUP)


def has_ended(job: Any) -> bool:
    return any(state["type"] in ("Complete", "Failed") for state in job["status"].get("conditions", []))


def run_by_hand(release: Release, verb: str) -> str:
    """Returns the Job's log, or raises Refused with it."""
    job = f"{verb}-{secrets.token_hex(3)}"
    release.kubectl("create", "job", job, f"--from=cronjob/bitshard-{verb}")
    wait_for(f"the Job {job}", lambda: has_ended(release.get("jobs")[job]))
    log = release.kubectl("logs", f"--selector=job-name={job}", f"--container={verb}")
    if not release.get("jobs")[job]["status"].get("succeeded"):
        raise Refused(log)
    return log


def back_up_on_a_schedule(release: Release) -> None:
    assert last_backup(release) == 0
    release.upgrade("backup.schedule=* * * * *")
    wait_for("a scheduled backup", lambda: last_backup(release))
    release.upgrade("backup.schedule=")
    wait_for("the scheduled Jobs to end", lambda: all(map(has_ended, release.get("jobs").values())))


def delete_every_key(release: Release) -> None:
    with connection(release, Client(release.secrets()["admin-token"])) as client:
        client.flushall()


def afterwards(release: Release) -> None:
    """back up by hand, delete every key, and restore: first the newest backup, and then one by name"""
    earlier = last_backup(release)
    assert "Deleted 1 older backup" in run_by_hand(release, "backup")
    wait_for("the new backup's time", lambda: last_backup(release) > earlier)
    assert_refused("nothing was changed", run_by_hand, release, "restore")
    delete_every_key(release)
    run_by_hand(release, "restore")

    # This time the newest backup is of the empty cluster.
    place = [volume(release)] if release.options.s3_at else []
    release.upgrade("backup.keep=2", *place)
    name = re.search(r"bitshard-\d+T[\d.]+Z\.backup", run_by_hand(release, "backup"))[0]
    delete_every_key(release)
    run_by_hand(release, "backup")
    release.upgrade(f"backup.restoreFrom={name}")
    run_by_hand(release, "restore")


STEPS = [back_up_on_a_schedule]
