"""What the chart renders, checked without a cluster. Needs helm, PyYAML and the git history."""

import json
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

from charts import CHART, first_chart, render

TEMPLATE_PATHS = {
    "StatefulSet": ["template"],
    "Deployment": ["template"],
    "CronJob": ["jobTemplate", "spec", "template"],
}
BACKUP = {"backup": {"claimName": "backups"}}
# Every value of release 0.1 that decides an object's shape, away from its default.
FIRST_VALUES = {
    "shards": 2,
    "replicas": 5,
    "auth": {"existingSecret": "mine"},
    "tls": {"secretName": "a"},
    "clusterTls": {"secretName": "b"},
    "image": {"tag": "1", "pullSecrets": [{"name": "registry"}]},
    "node": {
        "requireSeparateHosts": True,
        "storage": {"size": "1Gi", "className": "fast"},
        "env": {"BITSHARD_THREADS": 2},
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"operator": "Exists"}],
    },
    "router": {"env": {"BITSHARD_MAX_CONNECTIONS": 2_000_000}, "nodeSelector": {"pool": "front"}},
}
# Kubernetes refuses to change any other field of a StatefulSet's spec.
MUTABLE = {"replicas", "template", "updateStrategy", "minReadySeconds", "persistentVolumeClaimRetentionPolicy"}


def pods(objects: dict[tuple[str, str], Any]) -> dict[str, Any]:
    """The pod templates, by their workload's name."""
    found = {}
    for (kind, name), workload in objects.items():
        if kind in TEMPLATE_PATHS:
            found[name] = workload["spec"]
            for field in TEMPLATE_PATHS[kind]:
                found[name] = found[name][field]
    return found


def containers(pod: Any) -> list[Any]:
    return pod["spec"].get("initContainers", []) + pod["spec"]["containers"]


class FirstRelease(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.first = first_chart(self.folder)

    def test_its_values_make_the_same_objects_but_for_one_variable(self) -> None:
        values = FIRST_VALUES | {"clusterTls": {"secretName": ""}}
        old, new = render(values, self.first), render(values)
        for shard in "01":
            node = pods(new)[f"bitshard-shard-{shard}"]["spec"]["containers"][0]
            node["env"].remove({"name": "BITSHARD_BLANK_READY_AFTER", "value": "35s"})
        for key in old.keys() - {("Job", "bitshard-apply-1"), ("Job", "bitshard-shrink")}:
            self.assertEqual(new[key], old[key], key)

    def test_no_value_changes_an_immutable_field(self) -> None:
        old = render(FIRST_VALUES, self.first)
        new = render(FIRST_VALUES | {"commonLabels": {"team": "a"}, "podLabels": {"tier": "b"}})
        for key in [("StatefulSet", "bitshard-shard-0"), ("StatefulSet", "bitshard-shard-1")]:
            fixed = [
                {name: made[key]["spec"][name] for name in made[key]["spec"].keys() - MUTABLE} for made in (old, new)
            ]
            self.assertEqual(*fixed)
        key = ("Deployment", "bitshard-router")
        self.assertEqual(new[key]["spec"]["selector"], old[key]["spec"]["selector"])

    def test_its_defaults_can_stand_in_for_ours(self) -> None:
        """That is what `helm upgrade --reuse-values` does."""
        reusing = shutil.copytree(CHART, self.folder / "reusing")
        shutil.copy(self.first / "values.yaml", reusing)
        enabled = {name: {"enabled": True} for name in ("podMonitor", "prometheusRule", "dashboard")}
        for more in (
            {},
            {"console": {"enabled": True}},
            BACKUP | {"monitoring": enabled, "serviceAccount": {"create": True}},
        ):
            self.assertEqual(render(FIRST_VALUES | more, reusing), render(FIRST_VALUES | more))


class PodSettings(unittest.TestCase):
    def test_scripts_and_the_announced_address_are_settings_of_the_router(self) -> None:
        def router_env(values: dict[str, Any]) -> dict[str, str]:
            container = pods(render(values))["bitshard-router"]["spec"]["containers"][0]
            return {variable["name"]: variable.get("value") for variable in container.get("env", [])}

        given = router_env({"router": {"enableScripts": True, "announce": "proxy:7000"}})
        added = dict(given.items() - router_env({}).items())
        self.assertEqual(added, {"BITSHARD_ENABLE_SCRIPTS": "true", "BITSHARD_ANNOUNCE": "proxy:7000"})

    def test_labels_reach_every_object_and_pod_but_no_selector(self) -> None:
        objects = render(BACKUP | {"commonLabels": {"team": "a"}, "podLabels": {"tier": "b"}})
        for key, found in objects.items():
            self.assertEqual(found["metadata"]["labels"]["team"], "a", key)
            if key[0] not in TEMPLATE_PATHS:
                self.assertNotIn('"team"', json.dumps(found.get("spec")), key)
        for name, pod in pods(objects).items():
            self.assertLessEqual({"team": "a", "tier": "b"}.items(), pod["metadata"]["labels"].items(), name)

    def test_every_pod_has_the_account_and_a_priority(self) -> None:
        values = {"node": {"priorityClassName": "high"}, "router": {"priorityClassName": "low"}}
        values |= {"serviceAccount": {"create": True}, "backup": {"url": "s3://b/", "serviceAccountName": "s3"}}
        objects = render(values | {"shards": 1})
        self.assertIn(("ServiceAccount", "bitshard"), objects)
        specs = {name: pod["spec"] for name, pod in pods(objects).items()}
        self.assertEqual(
            {name: (spec["serviceAccountName"], spec["priorityClassName"]) for name, spec in specs.items()},
            {
                "bitshard-shard-0": ("bitshard", "high"),
                "bitshard-router": ("bitshard", "low"),
                "bitshard-layout": ("bitshard", "low"),
                "bitshard-backup": ("s3", "low"),
                "bitshard-restore": ("s3", "low"),
            },
        )

    def test_a_security_context_changes_only_the_fields_that_it_names(self) -> None:
        values = {"podSecurityContext": {"runAsUser": "", "fsGroup": 1000680000}}
        for pod in pods(render(BACKUP | values | {"securityContext": {"readOnlyRootFilesystem": False}})).values():
            context = pod["spec"]["securityContext"]
            self.assertNotIn("runAsUser", context)
            self.assertEqual((repr(context["fsGroup"]), context["runAsNonRoot"]), ("1000680000", True))
            for context in (container["securityContext"] for container in containers(pod)):
                self.assertEqual(
                    (context["readOnlyRootFilesystem"], context["capabilities"]), (False, {"drop": ["ALL"]})
                )

    def test_an_affinity_adds_to_the_term_that_keeps_replicas_apart(self) -> None:
        required, term = "requiredDuringSchedulingIgnoredDuringExecution", {"topologyKey": "rack"}
        affinity = {"nodeAffinity": {required: {"nodeSelectorTerms": []}}, "podAntiAffinity": {required: [term]}}
        made = pods(
            render({"node": {"affinity": affinity, "requireSeparateHosts": True}, "router": {"affinity": affinity}})
        )
        for shard in "012":
            found = made[f"bitshard-shard-{shard}"]["spec"]["affinity"]
            users, ours = found["podAntiAffinity"][required]
            self.assertEqual((users, found["nodeAffinity"]), (term, affinity["nodeAffinity"]))
            self.assertEqual(ours["labelSelector"]["matchLabels"]["bitshard/shard"], shard)
        self.assertEqual(made["bitshard-router"]["spec"]["affinity"], affinity)
        self.assertEqual(made["bitshard-layout"]["spec"]["affinity"], {"nodeAffinity": affinity["nodeAffinity"]})

    def test_extra_volumes_are_mounted(self) -> None:
        volume, mount = {"name": "extra", "emptyDir": {}}, {"name": "extra", "mountPath": "/extra"}
        extra = {"extraVolumes": [volume], "extraVolumeMounts": [mount]}
        made = pods(
            render(
                {"node": extra, "router": extra, "backup": extra | {"url": "s3://b/"}} | {"tls": {"secretName": "a"}}
            )
        )
        for name in ("bitshard-shard-0", "bitshard-router", "bitshard-backup", "bitshard-restore"):
            self.assertIn(volume, made[name]["spec"]["volumes"])
            self.assertIn(mount, made[name]["spec"]["containers"][0]["volumeMounts"])


class Console(unittest.TestCase):
    def test_it_has_a_port_of_its_own_which_readers_of_metrics_cannot_reach(self) -> None:
        self.assertNotIn("console", json.dumps(list(render({}).values())).lower())
        controller = {"namespaceSelector": {"matchLabels": {"name": "ingress"}}}
        ingress = {"host": "bits.example", "className": "nginx", "tlsSecretName": "bits"}
        made = render(
            {"console": {"enabled": True, "ingress": ingress}, "networkPolicy": {"consoleFrom": [controller]}}
        )
        router = pods(made)["bitshard-router"]["spec"]["containers"][0]
        self.assertIn({"name": "BITSHARD_CONSOLE", "value": "0.0.0.0:8080"}, router["env"])
        self.assertIn({"name": "console", "port": 8080}, made["Service", "bitshard"]["spec"]["ports"])
        rules = made["NetworkPolicy", "bitshard-router"]["spec"]["ingress"]
        sources = [rule["from"] for rule in rules if {"port": 8080} in rule["ports"]]
        self.assertEqual(sources, [[{"podSelector": {}}, controller]])
        spec = made["Ingress", "bitshard-console"]["spec"]
        backend = spec["rules"][0]["http"]["paths"][0]["backend"]
        self.assertEqual(backend, {"service": {"name": "bitshard", "port": {"name": "console"}}})
        self.assertEqual(spec["tls"], [{"hosts": ["bits.example"], "secretName": "bits"}])


class Mistakes(unittest.TestCase):
    def test_each_is_refused_with_its_cause(self) -> None:
        for values, cause in [
            ({"replicas": 2}, "replicas"),
            ({"shards": 0}, "shards"),
            ({"shard": 4}, "shard"),
            ({"node": {"maxMemory": "lots"}}, "maxMemory"),
            ({"node": {"maxData": "lots"}}, "maxData"),
            ({"podLabels": {"app.kubernetes.io/component": "router"}}, "app.kubernetes.io/component"),
            ({"console": {"ingress": {"host": "a"}}}, "needs console.enabled"),
            ({"clusterTls": {"mode": "on"}}, "mode"),
            ({"auth": {"rotate": {"token": "add"}}}, "token"),
            ({"auth": {"rotate": {"read-token": "add"}, "existingSecret": "mine"}}, "only the generated Secret"),
            ({"backup": {"schedule": "@daily"}}, "needs backup.url or backup.claimName"),
            ({"backup": {"url": "s3://b/", "claimName": "c"}}, "not both"),
            ({"backup": {"url": "s3://b/one-file"}}, "url"),
            ({"backup": {"claimName": "c", "keep": 0}}, "keep"),
        ]:
            with self.subTest(values), self.assertRaises(subprocess.CalledProcessError) as refused:
                render(values)
            self.assertIn(cause, refused.exception.stderr)


if __name__ == "__main__":
    unittest.main()
