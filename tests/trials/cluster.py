"""The deployment of docker-compose.yml as real processes on loopback, with its nginx and Redis configuration."""

import json
import os
import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import timm
import torch
import yaml
from safetensors.torch import save_file

from trials.load import Load

from pictures import save, zipped
from services import ADMIN, ROOT, Deployment, eventually, free_port, program

KEY, SECRET, PASSWORD = "key-of-the-trials", "secret-of-the-trials", "password-of-the-trials"
CALLER = {"Authorization": f"Bearer {KEY}"}


def mosaic(number):
    """Random blocks of colour. Finer noise would average out, and the guard would find the images alike."""
    blocks = np.random.default_rng(number).integers(0, 120 + 2 * number, (8, 8, 3), np.uint8)
    return save(blocks.repeat(4, 0).repeat(4, 1))


IMAGES = [mosaic(number) for number in range(64)]
DATASET = zipped({f"{number}.png": image for number, image in enumerate(IMAGES)})


def write_tiny_profile(folder):
    """An untrained ResNet of 0.4 million weights at 32 pixels, behind real noise. Its answers cost almost nothing."""
    torch.manual_seed(0)
    weights = timm.create_model("test_resnet", num_classes=10, zero_init_last=False).state_dict()
    weights["fc.weight"] *= 30  # So that each image gets its own confidence.
    save_file(weights, folder / "tiny.safetensors")
    (folder / "labels.txt").write_text("\n".join("abcdefghij"))
    noise = {"size": 32, "luma_noise": 0.05, "chroma_noise": 0.05, "mirror": False, "width": 0}
    manifest = {
        "format_version": 1,
        "classifier": "test_resnet",
        "classifier_weights": "tiny.safetensors",
        "labels": "labels.txt",
        "input": {"size": 32, "resize": 32},
        "purifiers": {"none": {"kind": "none"}, "pix2pix": {"kind": "pix2pix", "settings": noise}},
        "default_purifier": "pix2pix",
    }
    (folder / "profile.json").write_text(json.dumps(manifest))
    return folder


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, timeout=30).is_success


def start_nginx(deployment, port, gateway_ports, prefix=False):
    """With the shipped file, and only its three addresses changed. `prefix` turns on its lines for /ml/."""
    text = (ROOT / "deploy/nginx.conf").read_text()
    shipped = ["8080", "10.203.0.11:8000", "10.203.0.12:8000"]
    for address, local in zip(shipped, [port, *gateway_ports], strict=True):
        assert text.count(f" {address} ") == 1
        text = text.replace(f" {address} ", f" 127.0.0.1:{local} ")
    if prefix:
        text = re.sub(r"# (rewrite|if) ", r"\1 ", text)
    folder = deployment.folder / f"nginx-{port}"
    folder.mkdir()
    (folder / "nginx.conf").write_text(text)
    as_root = ["-g", "user root;"] if os.geteuid() == 0 else []  # Or its workers could not reach this folder.
    process = deployment.spawn([program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr", *as_root])
    eventually(lambda: process.wait_for("") and (folder / "nginx.pid").exists())  # It is written once nginx listens.
    return process


class Cluster(Deployment):
    def __init__(self, folder, **settings):
        shipped = {"log_format": "json", "trusted_proxies": "127.0.0.1", "MALLOC_ARENA_MAX": 2}
        super().__init__(folder, api_keys=KEY, secret=SECRET, threads=1, HF_HUB_OFFLINE=1, **shipped | settings)
        self.redis_port, self.port, *self.gateway_ports = (free_port() for _ in range(4))

    def open(self):
        self.redis_server = self.start_shipped_redis()
        self.workers = [self.start_worker() for _ in range(2)]
        self.gateways = [self.start_gateway(number) for number in range(2)]
        self.nginx = start_nginx(self, self.port, self.gateway_ports)
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = self.enter_context(httpx.Client(base_url=self.url, headers=ADMIN, timeout=120))
        self.wait_until_whole()
        return self

    def start_shipped_redis(self):
        command = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["redis"]["command"]
        options = shlex.split(re.sub(r"\$\{.*\}", PASSWORD, command))[1:]
        return self.start_redis(self.redis_port, options, PASSWORD)

    def start_worker(self, **settings):
        return self.spawn([sys.executable, "-P", Path(__file__).with_name("faulty.py"), "worker"], **settings)

    def start_gateway(self, number, **settings):
        return self.start("gateway", "--port", str(self.gateway_ports[number]), **settings)

    def gateway_urls(self):
        return [f"http://127.0.0.1:{port}" for port in self.gateway_ports]

    def wait_until_whole(self):
        for worker in self.workers:
            worker.wait_for("Ready")
        for url in [*self.gateway_urls(), self.url]:
            eventually(lambda url=url: answers(f"{url}/readyz"), 120)

    def load(self, images=IMAGES, **options):
        return Load(self.port, KEY, images, **options)

    def submit(self, steps=2, http=None):
        """An evaluation of the 64 images, as its path."""
        http = http or self.http
        dataset = http.post("/admin/datasets", files={"file": DATASET}).raise_for_status().json()
        spec = {"dataset": dataset["id"], "votes": 1, "attacks": [{"name": "pgd", "steps": steps}]}
        return f"/admin/evaluations/{http.post('/admin/evaluations', json=spec).raise_for_status().json()['id']}"

    def job(self, path, until=lambda job: job["status"] not in ("queued", "running"), http=None):
        http = http or self.http
        return eventually(lambda: until(job := http.get(path).raise_for_status().json()) and job, 600)
