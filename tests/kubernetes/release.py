"""One release of the chart, in a namespace of its own, on the cluster of one named kubeconfig."""

import base64
import json
import os
import re
import subprocess
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from charts import CHART, first_chart

HERE = Path(__file__).resolve().parent
PATIENCE_SECONDS = 300

T = TypeVar("T")


def wait_for(what: str, look: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        assert time.monotonic() < deadline, f"waited {PATIENCE_SECONDS} s for {what}"
        time.sleep(0.5)
    return found


def image_settings(image: str) -> list[str]:
    repository, _, tag = image.rpartition(":")
    return [f"image.repository={repository}", f"image.tag={tag}"]


def flags(*settings: str) -> list[str]:
    # Helm would read a tag of digits as a number.
    return [f"--set{'-string' * setting.startswith('image.tag=')}={setting}" for setting in settings]


class Refused(Exception):
    """A tool has failed, with this on its stderr."""


def assert_refused(cause: str, attempt: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    try:
        attempt(*arguments, **options)
    except Refused as refusal:
        assert cause in str(refusal), refusal
    else:
        raise AssertionError(f"{arguments} was not refused")


class Client(NamedTuple):
    """How clients connect. They use TLS if they have an authority's certificate."""

    token: str
    authority: str = ""


class Release:
    def __init__(self, options: Namespace, folder: Path, cleanup: ExitStack) -> None:
        self.options, self.folder, self.cleanup = options, folder, cleanup
        self.namespace = f"bitshard-test-{os.urandom(4).hex()}"
        self.target = [f"--kubeconfig={options.kubeconfig}", f"--namespace={self.namespace}"]
        self.image = image_settings(options.image)
        self.client = Client("")
        # Helm takes a server, a context and credentials from variables, over those of --kubeconfig.
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(("HELM_KUBE", "KUBERNETES_"))}

    def spawn(self, tool: str, *arguments: str, **options: Any) -> subprocess.Popen[str]:
        return subprocess.Popen([tool, *self.target, *arguments], env=self.environment, text=True, **options)

    def run(self, tool: str, *arguments: str, stdin: str = "") -> str:
        command, limit = [tool, *self.target, *arguments], 3 * PATIENCE_SECONDS
        done = subprocess.run(command, env=self.environment, text=True, input=stdin, capture_output=True, timeout=limit)
        if done.returncode:
            raise Refused(f"{tool} {arguments[0]}: {done.stderr}")
        return done.stdout

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return self.run("kubectl", *arguments, stdin=stdin)

    def create_namespace(self) -> None:
        self.kubectl("create", "namespace", self.namespace)
        self.cleanup.callback(self.kubectl, "delete", "namespace", self.namespace, "--wait=false")
        self.kubectl("label", "namespace", self.namespace, "pod-security.kubernetes.io/enforce=restricted")

    def chart(self, *settings: str, first: bool = False) -> list[str]:
        """Helm's arguments for this release's chart and image, or for the first release's."""
        chart = first_chart(self.folder) if first else CHART
        image = image_settings(self.options.first_image or self.options.image) if first else self.image
        return [str(chart), f"--values={HERE / 'values.yaml'}", *flags(*image, *self.options.set, *settings)]

    def helm(self, verb: str, *arguments: str) -> None:
        """Returns once `cluster apply` has succeeded, and every pod is up to date and ready."""
        self.run("helm", verb, "bitshard", *arguments, "--wait", "--wait-for-jobs", f"--timeout={PATIENCE_SECONDS}s")
        self.await_old_routers()

    def install(self, *settings: str, first: bool = False) -> None:
        self.helm("install", *self.chart(*settings, first=first))

    def upgrade(self, *settings: str) -> None:
        self.helm("upgrade", str(CHART), "--reuse-values", *flags(*settings))

    def await_rollouts(self) -> None:
        self.kubectl("rollout", "status", "statefulset,deployment", f"--timeout={PATIENCE_SECONDS}s")
        self.await_old_routers()

    def await_old_routers(self) -> None:
        listing = ["get", "pods", "--selector=app.kubernetes.io/component=router", "--output=json"]
        wait_for("the old routers to stop", lambda: "deletionTimestamp" not in self.kubectl(*listing))

    def get(self, kind: str, selector: str = "app.kubernetes.io/name=bitshard") -> dict[str, Any]:
        """The objects by name, less those that are being deleted."""
        items = json.loads(self.kubectl("get", kind, f"--selector={selector}", "--output=json"))["items"]
        return {item["metadata"]["name"]: item for item in items if "deletionTimestamp" not in item["metadata"]}

    def pods(self, component: str) -> dict[str, Any]:
        return self.get("pods", f"app.kubernetes.io/component={component}")

    def secrets(self) -> dict[str, str]:
        data = json.loads(self.kubectl("get", "secret", "bitshard", "--output=json"))["data"]
        return {key: base64.b64decode(text).decode() for key, text in data.items()}

    def put_secret(self, name: str, data: dict[str, str]) -> None:
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(secret))

    def bitshard(self, *arguments: str, stdin: str = "") -> Any:
        """Runs a command in a router's pod, and returns its JSON."""
        command = ["exec", "--stdin", min(self.pods("router")), "--", "bitshard", *arguments, "--json"]
        return json.loads(self.kubectl(*command, stdin=stdin))

    def metric(self, pod: str, series: str) -> float:
        text = self.kubectl("get", f"--raw=/api/v1/namespaces/{self.namespace}/pods/{pod}:9090/proxy/metrics")
        return float(re.search(rf"^{re.escape(series)} (\S+)$", text, re.MULTILINE)[1])

    def report(self) -> str:
        """What would explain a failure."""
        logs = ["logs", "--selector=app.kubernetes.io/name=bitshard", "--all-containers", "--prefix", "--tail=20"]
        commands = (["get", "pods,jobs,pvc"], ["events", "--types=Warning"], [*logs, "--ignore-errors"])
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return "".join(self.spawn("kubectl", *command, **output).communicate()[0] for command in commands)
