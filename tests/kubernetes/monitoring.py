"""The alerts, the dashboard and the chart's monitoring objects, against what a running cluster exposes.

Needs helm, promtool, openssl and PyYAML, and the program in $BITSHARD.
"""

import json
import os
import re
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

import yaml
from certificates import issue
from charts import ROOT, render
from release import wait_for

ALERTS = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((ROOT / "deploy/dashboard.json").read_text())
MONITORING = {name: {"enabled": True} for name in ("podMonitor", "prometheusRule", "dashboard")}
VALUES = {"monitoring": MONITORING, "backup": {"claimName": "backups", "schedule": "@daily"}}
# Prometheus makes `up` itself.
SCRAPE_METRICS = {"up"}


def exposed_metrics() -> set[str]:
    """The name of every sample from a cluster that has TLS and has answered a command."""
    with tempfile.TemporaryDirectory() as name, socket.socket() as http, socket.socket() as grpc:
        folder = Path(name)
        issue(folder, "tls", "ca", days=1)
        # Both stay bound, which keeps others off the ports, while the program can still listen on them.
        for port in (http, grpc):
            port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            port.bind(("127.0.0.1", 0))
        metrics, server = (f"127.0.0.1:{port.getsockname()[1]}" for port in (http, grpc))
        program = Path(os.environ["BITSHARD"]).resolve()
        up = [program, "up", "--shards=1", f"--http={metrics}", f"--grpc={server}", "--resp=127.0.0.1:0"]
        count = [program, "query", "count", "a", f"--server={server}", "--tls-ca=ca.crt", "--tls-server-name=bitshard"]
        with subprocess.Popen(
            [*up, "--tls-cert=tls.crt", "--tls-key=tls.key"], cwd=folder, stdout=subprocess.DEVNULL
        ) as cluster:
            try:
                wait_for(
                    "an answer",
                    lambda: cluster.poll() or subprocess.run(count, cwd=folder, capture_output=True).returncode == 0,
                )
                text = build_opener(ProxyHandler({})).open(f"http://{metrics}/metrics").read().decode()
            finally:
                cluster.kill()
    counters = {f"{name}_total" for name in re.findall(r"^# TYPE (\w+) counter", text, re.MULTILINE)}
    return set(re.findall(r"^\w+", text, re.MULTILINE)) | counters


def metrics_in(expression: str) -> set[str]:
    """What is left of a PromQL expression without its labels, ranges, functions and operators."""
    rest = re.sub(r"\{[^}]*\}|\[[^]]*\]|\b(by|without|on|ignoring)\s*\([^)]*\)", "", expression)
    return set(re.findall(r"\b[A-Za-z_][\w:]*\b(?!\s*\()", rest)) - {"and", "or", "unless"}


def queries(dashboard: Any) -> list[str]:
    panels = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    variables = [variable["query"] for variable in dashboard["templating"]["list"] if variable["type"] == "query"]
    return panels + [re.fullmatch(r"label_values\((.*), \w+\)", query)[1] for query in variables]


def assert_parses(rules: list[Any]) -> None:
    with tempfile.NamedTemporaryFile("w") as file:
        yaml.safe_dump({"groups": [{"name": "checked", "rules": rules}]}, file)
        subprocess.run(["promtool", "check", "rules", file.name], stdout=subprocess.DEVNULL, check=True)


class Monitoring(unittest.TestCase):
    def setUp(self) -> None:
        self.objects = render(VALUES)
        self.rules = self.objects["PrometheusRule", "bitshard"]["spec"]["groups"][0]["rules"]

    def test_every_metric_exists(self) -> None:
        exposed = exposed_metrics() | SCRAPE_METRICS
        for expression in [rule["expr"] for rule in ALERTS + self.rules] + queries(DASHBOARD):
            with self.subTest(expression):
                self.assertTrue(metrics_in(expression))
                self.assertEqual(metrics_in(expression) - exposed, set())

    def test_metrics_are_found_whatever_their_names(self) -> None:
        expression = 'sum by (a) (rate(bitshrad_x{b="c"}[5m])) > 1e3 and on (job) y / time()'
        self.assertEqual(metrics_in(expression), {"bitshrad_x", "y"})

    def test_every_expression_parses(self) -> None:
        assert_parses(self.rules)
        expressions = [query.replace("$__rate_interval", "1m") for query in queries(DASHBOARD)]
        assert_parses([{"record": f"query_{at}", "expr": query} for at, query in enumerate(expressions)])

    def test_every_alert_is_tested_and_in_the_manual(self) -> None:
        tests, manual = ((ROOT / name).read_text() for name in ("deploy/alerts.test.yaml", "docs/monitoring.md"))
        names = {rule["alert"] for rule in ALERTS}
        self.assertEqual(set(re.findall(r'alertname="(\w+)"', tests)), names)
        self.assertEqual(set(re.findall(r"^\| `(Bitshard\w+)` \|", manual, re.MULTILINE)), names)

    def test_the_chart_has_the_same_alerts_for_its_release_alone(self) -> None:
        scope = '{namespace="default", app_kubernetes_io_instance="bitshard"}'
        self.assertEqual([rule | {"expr": rule["expr"].replace(scope, "")} for rule in self.rules], ALERTS)
        for rule in self.rules:
            self.assertEqual(metrics_in(re.sub(r"\w+" + re.escape(scope), "", rule["expr"])), set(), rule)
        self.assertEqual(
            json.loads(self.objects["ConfigMap", "bitshard-dashboard"]["data"]["bitshard.json"]), DASHBOARD
        )

    def test_the_backup_alerts_follow_the_values(self) -> None:
        def alerts(values: dict[str, Any]) -> dict[str, Any]:
            rule = render(values | {"monitoring": {"prometheusRule": {"enabled": True, "backupOverdueHours": 3}}})
            return {found["alert"]: found for found in rule["PrometheusRule", "bitshard"]["spec"]["groups"][0]["rules"]}

        scheduled = alerts(VALUES)
        self.assertIn("> 3 * 3600", scheduled["BitshardBackupOverdue"]["expr"])
        self.assertEqual(scheduled["BitshardNeverBackedUp"]["for"], "3h")
        self.assertEqual(scheduled.keys() - alerts({}).keys(), {"BitshardNeverBackedUp"})

    def test_the_pod_monitor_finds_the_port_of_nodes_and_routers(self) -> None:
        monitor = self.objects["PodMonitor", "bitshard"]["spec"]
        (endpoint,), (rule,) = monitor["podMetricsEndpoints"], monitor["selector"]["matchExpressions"]
        for key in [("StatefulSet", "bitshard-shard-0"), ("Deployment", "bitshard-router")]:
            pod = self.objects[key]["spec"]["template"]
            self.assertLessEqual(monitor["selector"]["matchLabels"].items(), pod["metadata"]["labels"].items())
            self.assertIn(pod["metadata"]["labels"][rule["key"]], rule["values"])
            self.assertIn({"name": endpoint["port"], "containerPort": 9090}, pod["spec"]["containers"][0]["ports"])


if __name__ == "__main__":
    unittest.main()
