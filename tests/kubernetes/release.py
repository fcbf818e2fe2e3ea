"""One release of the chart, in a namespace of its own, on the cluster of one named kubeconfig."""

import base64
import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

HERE = Path(__file__).resolve().parent
CHART = HERE.parents[1] / "deploy/chart"
PATIENCE_SECONDS = 300

T = TypeVar("T")


def wait_for(what: str, look: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        assert time.monotonic() < deadline, f"waited {PATIENCE_SECONDS} s for {what}"
        time.sleep(0.2)
    return found


class Release:
    def __init__(self, kubeconfig: Path, settings: list[str]) -> None:
        self.namespace = f"bitshard-test-{os.urandom(4).hex()}"
        self.target = [f"--kubeconfig={kubeconfig}", f"--namespace={self.namespace}"]
        self.values = [f"--values={HERE / 'values.yaml'}", *(f"--set={setting}" for setting in settings)]
        # Helm takes a server, a context and credentials from variables, over those of --kubeconfig.
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(("HELM_KUBE", "KUBERNETES_"))}

    def spawn(self, tool: str, *arguments: str, **options: Any) -> subprocess.Popen[str]:
        return subprocess.Popen([tool, *self.target, *arguments], env=self.environment, text=True, **options)

    def run(self, tool: str, *arguments: str) -> str:
        command = [tool, *self.target, *arguments]
        limit = 3 * PATIENCE_SECONDS
        return subprocess.run(
            command, env=self.environment, text=True, stdout=subprocess.PIPE, timeout=limit, check=True
        ).stdout

    def kubectl(self, *arguments: str) -> str:
        return self.run("kubectl", *arguments)

    def helm(self, verb: str, *arguments: str) -> None:
        """Returns once the pods are ready and `cluster apply` has succeeded."""
        self.run("helm", verb, "bitshard", *arguments, "--wait", "--wait-for-jobs", f"--timeout={PATIENCE_SECONDS}s")

    def install(self) -> None:
        self.kubectl("create", "namespace", self.namespace)
        self.kubectl("label", "namespace", self.namespace, "pod-security.kubernetes.io/enforce=restricted")
        self.helm("install", str(CHART), *self.values)

    def resize(self, shards: int, replicas: int) -> None:
        self.helm("upgrade", str(CHART), *self.values, f"--set=shards={shards},replicas={replicas}")

    def get(self, kind: str, selector: str = "app.kubernetes.io/name=bitshard") -> dict[str, Any]:
        """The objects by name, less those that are being deleted."""
        items = json.loads(self.kubectl("get", kind, f"--selector={selector}", "--output=json"))["items"]
        return {item["metadata"]["name"]: item for item in items if "deletionTimestamp" not in item["metadata"]}

    def pods(self, component: str) -> dict[str, Any]:
        return self.get("pods", f"app.kubernetes.io/component={component}")

    def secrets(self) -> dict[str, str]:
        return {key: base64.b64decode(text).decode() for key, text in self.get("secrets")["bitshard"]["data"].items()}

    def bitshard(self, *arguments: str) -> Any:
        """Runs a command in a router's pod, and returns its JSON."""
        return json.loads(self.kubectl("exec", min(self.pods("router")), "--", "bitshard", *arguments, "--json"))

    def report(self) -> None:
        """Prints what would explain a failure."""
        logs = ["logs", "--selector=app.kubernetes.io/name=bitshard", "--prefix", "--tail=20", "--ignore-errors"]
        for arguments in (["get", "pods,jobs,pvc"], ["events", "--types=Warning"], logs):
            self.spawn("kubectl", *arguments).wait()
