"""Offline checks of deploy/. Nothing here builds an image or talks to a cluster."""

import copy
import json
import os
import shlex
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
from distributed.cli import dask_scheduler, dask_worker
from dockerfile_parse import DockerfileParser

from simnet_dist import __version__
from simnet_dist.cli.commands import make_command
from simnet_dist.flows.settings import TELEMETRY_OFF
from simnet_dist.run.config import load_config
from tests.deploy.support import PYTHON, ROOT, require

pytestmark = pytest.mark.deploy

DEPLOY = ROOT / "deploy"
IMAGE = f"simnet-dist:{__version__}"
CRDS = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds"
COMMANDS = {"dask scheduler": dask_scheduler.main, "dask worker": dask_worker.main}


def kubernetes(name):
    return yaml.safe_load((DEPLOY / "kubernetes" / f"{name}.yaml").read_text())


def validate(document):
    kubernetes_validate.validate(document, kubernetes_validate.utils.latest_version(), strict=True)


def parse_command(words):
    """Raises for a flag that the real command does not have."""
    command = (COMMANDS | {"simnet run": make_command("run")})[" ".join(words[:2])]
    assert not any(word.startswith("--") for word in _unparsed(command, words[2:]))


def _unparsed(command, words):
    with command.make_context("check", list(words)) as context:
        return context.params.get("preload_argv", ())


def compose(path):
    require("docker-compose")
    command = ["docker-compose", "-f", path, "--project-directory", DEPLOY, "config"]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ)


def test_the_image_is_not_root_is_quiet_and_copies_what_exists():
    with (DEPLOY / "Dockerfile").open("rb") as file:
        parser = DockerfileParser(fileobj=file)
        steps, environment = parser.structure, parser.envs
    users = [step["value"] for step in steps if step["instruction"] == "USER"]
    assert int(users[-1]) > 0  # Kubernetes can check only a number
    assert TELEMETRY_OFF.items() <= environment.items()
    assert json.loads(steps[-1]["value"])[0] == "simnet"
    admitted = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    copied = [step["value"].split()[:-1] for step in steps if step["instruction"] == "COPY"]
    assert ["requirements/runtime.txt"] in copied
    for source in (source for sources in copied for source in sources):
        assert (ROOT / source).exists()
        assert f"!{source}" in admitted


def test_the_image_has_the_commands_that_kubecluster_starts(tmp_path):
    from dask_kubernetes.operator import make_cluster_spec

    with (DEPLOY / "Dockerfile").open("rb") as file:
        steps = DockerfileParser(fileobj=file).structure
    (script,) = (s["value"] for s in steps if "/usr/local/bin" in s["value"])
    subprocess.run(["sh", "-c", script.replace("/usr/local/bin", str(tmp_path))], check=True)
    path = {"PATH": f"{tmp_path}:{Path(PYTHON).parent}"}
    for role in ("scheduler", "worker"):
        (container,) = make_cluster_spec("simnet")["spec"][role]["spec"]["containers"]
        command = [*container["args"], "--help"]
        assert f"Usage: dask {role}" in subprocess.check_output(command, env=path, text=True)
        parse_command(["dask", role, *container["args"][1:]])


def test_the_compose_stack_is_valid_and_published_on_loopback_only():
    checked = compose(DEPLOY / "compose.yaml")
    assert checked.returncode == 0, checked.stderr
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert len(ports) == 3
    assert all(port.startswith("127.0.0.1:") for port in ports)
    assert {service["image"] for name, service in services.items() if name != "store"} == {IMAGE}
    (builder,) = (service for service in services.values() if "build" in service)
    users = [s for s in services.values() if s["image"] == IMAGE and s is not builder]
    assert {service["pull_policy"] for service in users} == {"never"}
    for name in ("dask-scheduler", "dask-worker"):
        parse_command(shlex.split(services[name]["command"]))


def test_the_compose_check_notices_a_misspelt_key(tmp_path):
    broken = tmp_path / "compose.yaml"
    broken.write_text((DEPLOY / "compose.yaml").read_text().replace("healthcheck", "helthcheck"))
    assert "helthcheck" in compose(broken).stderr


def test_the_job_and_the_network_policy_are_valid():
    job = kubernetes("job")
    validate(job)
    validate(kubernetes("network-policy"))
    (container,) = job["spec"]["template"]["spec"]["containers"]
    parse_command(container["args"])
    assert container["image"] == IMAGE
    name = kubernetes("cluster")["metadata"]["name"]
    assert f"--scheduler=tcp://{name}-scheduler:8786" in container["args"]


def test_the_kubernetes_check_notices_a_misspelt_key():
    job = copy.deepcopy(kubernetes("job"))
    job["spec"]["backofLimit"] = 1
    with pytest.raises(kubernetes_validate.ValidationError):
        validate(job)


def test_the_dask_cluster_fits_the_operators_definition():
    cluster = kubernetes("cluster")
    path = distribution("dask-kubernetes").locate_file(f"{CRDS}/daskcluster.yaml")
    definition = yaml.load(path.read_text(), yaml.CSafeLoader)["spec"]
    (version,) = definition["versions"]
    assert cluster["apiVersion"] == f"{definition['group']}/{version['name']}"
    assert cluster["kind"] == definition["names"]["kind"]
    jsonschema.validate(cluster, version["schema"]["openAPIV3Schema"])

    # The definition lets unknown keys pass, so check its parts as what they become.
    def part(kind, spec):
        return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "part"}, "spec": spec}

    service = cluster["spec"]["scheduler"]["service"]
    validate(part("Service", service))
    assert service["type"] == "ClusterIP"
    for role in ("scheduler", "worker"):
        pod = cluster["spec"][role]["spec"]
        validate(part("Pod", pod))
        parse_command(pod["containers"][0]["args"])
        assert pod["containers"][0]["image"] == IMAGE


def test_the_scripts_pass_shellcheck():
    require("shellcheck")
    scripts = [DEPLOY / "slurm.sbatch", *(ROOT / "scripts").glob("*.sh")]
    checked = subprocess.run(
        ["shellcheck", "--severity=warning", *scripts], capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stdout


def test_the_slurm_settings_load():
    config = load_config(str(DEPLOY / "slurm.toml"), {"table": "table.csv", "out": "run"})
    assert config.compute.cluster == "slurm"
