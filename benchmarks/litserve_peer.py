"""The peers on LitServe: an undefended classifier, in fp32 PyTorch or int8 OpenVINO; or our decoder and engine."""

import argparse
import io

import litserve
import numpy as np
import pi_heif
from fastapi import Request
from int8_peer import crop, openvino
from PIL import Image

from pixrinse.models.engines import load_engine
from pixrinse.models.engines.base import Sample
from pixrinse.models.engines.noise import noise_seed
from pixrinse.models.images import decode
from pixrinse.workers.runtime.settings import read_settings


class ResNet(litserve.LitAPI):
    threads: int

    def setup(self, device: str) -> None:
        import timm  # Only this peer's workers need torch.
        import torch

        pi_heif.register_heif_opener()
        torch.set_num_threads(self.threads)
        self.model = torch.inference_mode()(timm.create_model("resnet50.a1_in1k", pretrained=True).eval().forward)
        self.transform = timm.data.create_transform(224, crop_pct=0.95, interpolation="bicubic")

    def decode_request(self, request: Request):  # LitServe then passes the parsed form.
        return self.transform(Image.open(io.BytesIO(request["file"].file.read())).convert("RGB"))

    def predict(self, images):
        return self.model(images if images.ndim == 4 else images[None]).softmax(1)

    def encode_response(self, scores) -> dict[str, float]:
        return {"class_id": int(scores.argmax()), "confidence": float(scores.max())}


class Int8(ResNet):
    graph: str

    def setup(self, device: str) -> None:
        pi_heif.register_heif_opener()
        options = {"NUM_STREAMS": 1, "INFERENCE_NUM_THREADS": self.threads, "ENABLE_CPU_PINNING": False}
        self.request = openvino.Core().compile_model(self.graph, "CPU", options).create_infer_request()

    def decode_request(self, request: Request):
        return crop(io.BytesIO(request["file"].file.read()))

    def predict(self, crops):
        """One image at a time is quickest on a CPU. A batch only saves LitServe's own trips between processes."""
        batch = crops if isinstance(crops, list) else [crops]
        scores = np.exp(np.concatenate([self.request.infer(pixels)[0] for pixels in batch]))
        return scores / scores.sum(1, keepdims=True)

    def batch(self, crops):
        return list(crops)


class Pipeline(ResNet):
    repository: str

    def setup(self, device: str) -> None:
        import torch
        import transformers

        torch.set_num_threads(self.threads)
        self.pipeline = transformers.pipeline("image-classification", self.repository, device="cpu")

    def decode_request(self, request: Request):
        return Image.open(io.BytesIO(request["file"].file.read()))

    def predict(self, image):
        return self.pipeline(image, top_k=1)[0]

    def encode_response(self, top) -> dict[str, float]:
        return {"class_id": self.pipeline.model.config.label2id[top["label"]], "confidence": top["score"]}


class Defended(ResNet):
    def setup(self, device: str) -> None:
        settings = read_settings()
        profile = settings.load_profile()
        self.manifest = profile.manifest
        self.engine = load_engine(profile, settings.home / "engines", settings.engine, settings.precision, self.threads)
        self.engine.traits(self.manifest.default_purifier)

    def decode_request(self, request: Request) -> Sample:
        pixels = decode(request["file"].file.read(), self.manifest.input)
        return Sample(pixels, noise_seed(pixels, "secret"))

    def predict(self, samples: Sample | list[Sample]):
        batch = samples if isinstance(samples, list) else [samples]
        scores = np.exp(self.engine.classify(self.manifest.default_purifier, batch))
        return scores / scores.sum(1, keepdims=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("port", "workers", "threads", "batch"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--defended", action="store_true")
    parser.add_argument("--int8", help="the graph that int8_peer.py wrote")
    parser.add_argument("--transformers", help="a repository, to serve through its pipeline")
    args = parser.parse_args()
    kind = Defended if args.defended else Int8 if args.int8 else Pipeline if args.transformers else ResNet
    api = kind(max_batch_size=args.batch, batch_timeout=0.005 if args.batch > 1 else 0, api_path="/classify")
    api.threads = args.threads
    api.graph = args.int8
    api.repository = args.transformers
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=args.workers, healthcheck_path="/readyz")
    server.run(host="127.0.0.1", port=args.port, num_api_servers=1, log_level="warning", generate_client_file=False)
