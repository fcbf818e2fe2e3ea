"""This chart and the first release's, and rendering them without a cluster."""

import json
import subprocess
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "deploy/chart"
FIRST_RELEASE = "b275a96"


def first_chart(folder: Path) -> Path:
    """Unpacks the chart of release 0.1 from the git history."""
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "deploy/chart"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "deploy/chart"


def render(values: dict[str, Any], chart: Path = CHART) -> dict[tuple[str, str], Any]:
    """The objects, by kind and name."""
    command = ["helm", "template", "bitshard", chart, "--kubeconfig=/dev/null", "--values=-"]
    text = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, check=True).stdout
    return {(found["kind"], found["metadata"]["name"]): found for found in yaml.safe_load_all(text) if found}
