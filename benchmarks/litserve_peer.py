"""The peer: an undefended fp32 PyTorch ResNet-50 on LitServe. throughput.py starts it."""

import argparse
import io

import litserve
import timm
import torch
from fastapi import Request
from PIL import Image


class ResNet(litserve.LitAPI):
    threads: int

    def setup(self, device: str) -> None:
        torch.set_num_threads(self.threads)
        self.model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
        self.transform = timm.data.create_transform(**timm.data.resolve_model_data_config(self.model))

    def decode_request(self, request: Request) -> torch.Tensor:  # LitServe then passes the parsed form.
        return self.transform(Image.open(io.BytesIO(request["file"].file.read())).convert("RGB"))

    def predict(self, images: torch.Tensor) -> torch.Tensor:
        with torch.inference_mode():
            return self.model(images if images.ndim == 4 else images[None]).softmax(1)

    def encode_response(self, scores: torch.Tensor) -> dict[str, float]:
        return {"class_id": int(scores.argmax()), "confidence": float(scores.max())}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("port", "workers", "threads", "batch"):
        parser.add_argument(f"--{name}", type=int, required=True)
    args = parser.parse_args()
    api = ResNet(max_batch_size=args.batch, batch_timeout=0.005 if args.batch > 1 else 0, api_path="/classify")
    api.threads = args.threads
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=args.workers, healthcheck_path="/readyz")
    server.run(host="127.0.0.1", port=args.port, num_api_servers=1, log_level="warning", generate_client_file=False)
