import json
import os
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import trustme
import yaml

from fyke.settings import load
from tests.support import ROOT, program, run_fyke

KUBERNETES = "1.31"


def output(*command, stdin=None):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def build(overlay):
    text = output(program("kubectl"), "kustomize", ROOT / "deploy" / "kubernetes" / overlay)
    return list(yaml.safe_load_all(text))


def one(resources, kind):
    [resource] = [each for each in resources if each["kind"] == kind]
    return resource


@pytest.mark.parametrize("overlay", ["base", "keda"])
def test_the_manifests_fit_kubernetes_schemas(overlay):
    resources = build(overlay)
    for resource in resources:
        if not resource["apiVersion"].startswith("keda.sh/"):
            kubernetes_validate.validate(resource, KUBERNETES, strict=True)
    deployment = one(resources, "Deployment")
    assert ("replicas" in deployment["spec"]) == (overlay == "base")
    deployment["spec"]["replica"] = 3
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(deployment, KUBERNETES, strict=True)


def test_the_overlay_fits_keda_s_schemas():
    models = Path(output(program("npm"), "root", "--global").strip(), "@kubernetes-models", "keda")
    if not models.exists() and not os.environ.get("CI"):
        pytest.skip("the npm package @kubernetes-models/keda is not installed")
    resources = build("keda")
    scaled = one(resources, "ScaledObject")

    def faults(resource):
        script = Path(__file__).with_name("keda_schema.mjs")
        return json.loads(output(program("node"), script, models, stdin=json.dumps(resource)))

    assert faults(scaled) == faults(one(resources, "TriggerAuthentication")) == []
    scaled["spec"] |= {"maxReplicaCount": "many", "minReplicas": 1}
    assert faults(scaled) == ["/spec/maxReplicaCount", "/spec/minReplicas"]


def test_the_pod_s_settings_pass_fyke_check_where_they_are_mounted(tmp_path, monkeypatch):
    resources = build("base")
    pod = one(resources, "Deployment")["spec"]["template"]["spec"]
    [container] = pod["containers"]
    maps = {each["metadata"]["name"]: each.get("data") for each in resources}
    mounts = {mount["name"]: mount["mountPath"][1:] for mount in container["volumeMounts"]}
    secret = {
        "username": "fyke",
        "password": "secret",
        "ca.crt": trustme.CA().cert_pem.bytes().decode(),
    }
    for volume in pod["volumes"]:
        files = maps[volume["configMap"]["name"]] if "configMap" in volume else secret
        (folder := tmp_path / mounts[volume["name"]]).mkdir(parents=True)
        for name, text in files.items():
            (folder / name).write_text(text)
    for variable in container["env"]:
        monkeypatch.setenv(variable["name"], secret[variable["valueFrom"]["secretKeyRef"]["key"]])

    config = tmp_path / container["args"][1][1:]
    done = run_fyke("check", config)
    assert done.returncode == 0, done.stderr.decode()
    settings = load(config)
    assert (settings.http.host, settings.http.port) == (
        "0.0.0.0",
        container["ports"][0]["containerPort"],
    )
    [trigger] = one(build("keda"), "ScaledObject")["spec"]["triggers"]
    assert trigger["metadata"]["bootstrapServers"] == settings.kafka.bootstrap
    assert trigger["metadata"]["consumerGroup"] == settings.kafka.group


def test_compose_accepts_the_file_and_fyke_its_variables(monkeypatch):
    file = ROOT / "deploy" / "compose.yaml"
    text = output(program("docker-compose"), "--file", file, "config", "--format", "json")
    services = json.loads(text)["services"]
    assert all(
        port["host_ip"] == "127.0.0.1" for s in services.values() for port in s.get("ports", [])
    )

    worker = services["worker-2"]
    for name, value in worker["environment"].items():
        monkeypatch.setenv(name, value)
    [folder] = [each["source"] for each in worker["volumes"] if each["target"] == "/etc/fyke"]
    settings = load(Path(folder, "fyke.toml"))
    assert (
        settings.kafka.bootstrap in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    )
    [job] = yaml.safe_load((file.parent / "monitoring/prometheus.yml").read_text())[
        "scrape_configs"
    ]
    assert f"worker-2:{settings.http.port}" in job["static_configs"][0]["targets"]
