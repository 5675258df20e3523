"""The deployment files, each checked by its own tool."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from collections import defaultdict

import pytest
import yaml

from pixrinse.workers.runtime.settings import Settings

from services import CAT, CATS, ROOT, Deployment, environment, eventually, free_port, program

SECRETS = dict.fromkeys(["REDIS_PASSWORD", "PIXRINSE_SECRET", "PIXRINSE_ADMIN_TOKEN", "PIXRINSE_API_KEYS"], "made-up")
VARIANTS = [ROOT / "deploy/kubernetes" / name for name in ("cpu", "gpu")]


@pytest.fixture
def long_form(request):
    if not request.config.getoption("--long"):
        pytest.skip("It installs or starts too much for every run. Add --long.")


def tool(name, *arguments, **variables):
    command = [program(name), *map(str, arguments)]
    return subprocess.run(command, env=environment(**variables), cwd=ROOT, capture_output=True, text=True)


def compose(folder=ROOT, **variables):
    options = ["--env-file", "/dev/null", "--profile", "gpu", "config", "--format", "json"]
    return tool("docker-compose", "--file", folder / "docker-compose.yml", *options, **variables)


def manifests(variant):
    """Each object that the variant makes, by kind and then by name."""
    result = tool("kubectl", "kustomize", variant)
    assert (result.returncode, result.stderr) == (0, "")
    found = defaultdict(dict)
    for part in yaml.safe_load_all(result.stdout):
        found[part["kind"]][part["metadata"]["name"]] = part
    return found


def container_of(workload):
    [container] = workload["spec"]["template"]["spec"]["containers"]
    return container


def test_the_compose_file_is_valid_and_fits_nginx_and_the_dockerfile():
    result = compose(**SECRETS)
    assert (result.returncode, result.stderr) == (0, "")
    services = json.loads(result.stdout)["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["nginx"]
    address = {name: (service["networks"]["default"] or {}).get("ipv4_address") for name, service in services.items()}
    upstreams = re.findall(r"server (\S+):8000", (ROOT / "deploy/nginx.conf").read_text())
    assert upstreams == [address["gateway-1"], address["gateway-2"]]
    assert services["gateway-1"]["environment"]["PIXRINSE_TRUSTED_PROXIES"] == address["nginx"]
    assert {service["build"]["target"] for service in services.values() if "build" in service} <= stages().keys()


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_has_a_default(name):
    result = compose(**SECRETS | {name: ""})
    assert (result.returncode, name in result.stderr) == (1, True)


def test_settings_env_overrides_every_default_of_compose(tmp_path):
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    shutil.copytree(ROOT / "deploy/compose", tmp_path / "deploy/compose")
    defaults = json.loads(compose(tmp_path, **SECRETS).stdout)["services"]
    assert defaults["worker-1"]["environment"] == {"PIXRINSE_REDIS_URL": "redis://:made-up@redis:6379"}
    chosen = dict.fromkeys(defaults["gateway-1"]["environment"], "chosen")
    (tmp_path / "settings.env").write_text("".join(f"{name}=chosen\n" for name in chosen))
    services = json.loads(compose(tmp_path, **SECRETS, TORCH_INDEX="an-index").stdout)["services"]
    assert all(service["environment"] == chosen for service in services.values() if "build" in service)
    assert (
        services["job-worker"]["build"]["args"] == services["worker-1"]["build"]["args"] == {"TORCH_INDEX": "an-index"}
    )


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda path: path.name)
def test_every_pod_has_probes_and_an_image_of_a_fixed_version(variant):
    made = manifests(variant)
    workloads = made["Deployment"] | made["StatefulSet"]
    release = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert len(workloads) == 4
    for name, workload in workloads.items():
        container = container_of(workload)
        assert workload["spec"]["template"]["spec"]["securityContext"]["runAsNonRoot"]
        assert container.keys() >= {"livenessProbe", "readinessProbe"}
        assert container["image"].endswith(":7.4-alpine" if name == "redis" else f":{release}")


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda path: path.name)
def test_a_full_queue_takes_the_autoscaler_to_its_most_workers(variant):
    made = manifests(variant)
    [settings], scaler = made["ConfigMap"].values(), made["HorizontalPodAutoscaler"]["worker"]["spec"]
    places = int(settings["data"].get("PIXRINSE_QUEUE_SIZE", Settings.model_fields["queue_size"].default))
    aim = int(scaler["metrics"][0]["external"]["target"]["averageValue"])
    assert places > 1.1 * aim * (scaler["maxReplicas"] - 1)  # Kubernetes ignores the first tenth over the aim.


def test_gpu_pods_must_use_their_gpu_and_roll_without_a_spare_one():
    deployments = manifests(VARIANTS[1])["Deployment"]
    for name in ("worker", "job-worker"):
        assert deployments[name]["spec"]["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
        assert {"name": "CUDA_VISIBLE_DEVICES", "value": "0"} in container_of(deployments[name])["env"]


@pytest.mark.parametrize("variant", ["cpu", "gpu"])
def test_a_redis_url_in_the_kubernetes_settings_reaches_every_pod(tmp_path, variant):
    file = shutil.copytree(ROOT / "deploy/kubernetes", tmp_path / "copy") / "cpu/kustomization.yaml"
    file.write_text(file.read_text().replace("@redis:6379", "@elsewhere"))
    for deployment in manifests(tmp_path / "copy" / variant)["Deployment"].values():
        values = {entry["name"]: entry.get("value") for entry in container_of(deployment)["env"]}
        assert values["PIXRINSE_REDIS_URL"] == "redis://:$(REDIS_PASSWORD)@elsewhere"
        assert list(values).index("REDIS_PASSWORD") < list(values).index("PIXRINSE_REDIS_URL")
        assert deployment["spec"]["template"]["spec"]["enableServiceLinks"] is False


def test_the_alerts_name_only_documented_metrics():
    [group] = yaml.safe_load((ROOT / "deploy/prometheus-alerts.yaml").read_text())["groups"]
    named = {name for rule in group["rules"] for name in re.findall(r"pixrinse_\w+", rule["expr"])}
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert named and [name for name in named if f"`{name}" not in manual] == []


def test_the_files_name_only_real_settings():
    files = [ROOT / "Dockerfile", ROOT / "docker-compose.yml", *(ROOT / "deploy").rglob("*.*")]
    named = {name.lower() for file in files for name in re.findall(r"PIXRINSE_(\w+)", file.read_text())}
    assert named and named <= Settings.model_fields.keys()


def test_a_kubernetes_api_server_accepts_the_manifests(long_form, tmp_path):
    store, peer, api = (free_port() for _ in range(3))
    (tmp_path / "tokens").write_text("made-up,test,1,system:masters\n")
    subprocess.run([program("openssl"), "genrsa", "-out", tmp_path / "key"], check=True)
    with Deployment(tmp_path) as servers:
        clients = [f"--{name}-client-urls=http://127.0.0.1:{store}" for name in ("listen", "advertise")]
        servers.spawn([program("etcd"), *clients, f"--listen-peer-urls=http://127.0.0.1:{peer}"])
        options = f"""--etcd-servers=http://127.0.0.1:{store} --bind-address=127.0.0.1 --secure-port={api} --cert-dir=.
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --token-auth-file=tokens
            --service-account-key-file=key --service-account-signing-key-file=key --service-account-issuer=test"""
        servers.callback(servers.spawn([program("kube-apiserver"), *options.split()]).kill)

        def kubectl(*arguments):
            where = [f"--server=https://127.0.0.1:{api}", f"--certificate-authority={tmp_path}/apiserver.crt"]
            return tool("kubectl", *where, "--token=made-up", *arguments, HOME=tmp_path, KUBECONFIG="/dev/null")

        eventually(lambda: not kubectl("create", "namespace", "pixrinse").returncode, 120)
        assert not kubectl("label", "namespace", "pixrinse", "pod-security.kubernetes.io/warn=restricted").returncode
        for variant in VARIANTS:
            result = kubectl("apply", "--validate=strict", "--warnings-as-errors", "-k", variant)
            assert result.returncode == 0, result.stderr
        assert not kubectl("apply", "--validate=strict", "-f", ROOT / "deploy/kubernetes/store-owner.yaml").returncode


def stages():
    """Each of the Dockerfile's stages: its parent, and its RUN commands."""
    found = re.findall(r"(?ms)^FROM (\S+) AS (\S+)$(.*?)(?=^FROM|\Z)", (ROOT / "Dockerfile").read_text())
    return {name: (parent, re.findall(r"(?m)^RUN (.*)", body)) for parent, name, body in found}


def test_the_dockerfiles_install_steps_give_a_working_service(long_form, deployment):
    """In new virtual environments. Both workers have the same steps, but for where torch comes from."""
    folder = deployment.folder
    allowed = re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text())
    (source := folder / "source").mkdir()
    for path in (path for path in ROOT.iterdir() if path.name in allowed):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, source / path.name)
    deployment.start_redis()
    started = {}
    for command, names in [("gateway", ["build-wheel", "build-gateway"]), ("worker", ["build-worker-cuda"])]:
        venv = folder / command
        env = environment(PYTHONPATH="", PATH=f"{venv}/bin:{sys.base_prefix}/bin:/usr/bin:/bin")
        for step in (step for name in ["build", *names] for step in stages()[name][1]):
            local = step.replace("/opt/pixrinse", str(venv)).replace(" /wheel", f" {folder}/wheel")
            subprocess.run(local, shell=True, cwd=source, env=env, check=True)
        port = ["--port", "0"] * (command == "gateway")
        started[command] = deployment.spawn([venv / "bin/pixrinse", command, *port], PYTHONPATH="")
    assert not list((folder / "gateway").glob("lib/*/site-packages/torch"))
    assert deployment.client(started["gateway"]).post("/classify", content=CAT).json()["class_id"] in CATS
    for command, process in started.items():
        process.stop()
        shutil.rmtree(folder / command)  # Several GB.
