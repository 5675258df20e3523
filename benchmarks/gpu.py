"""The CUDA engine beside the same defence in eager fp16. Both go from pixels on the host to logits on the host.

Without a GPU it times the CPU's engine, which checks this script.

python benchmarks/gpu.py [--profile FOLDER] [--purifier NAME] [--photos FOLDER] [--seconds 1] [--kernels]
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from bench import usual_photos

from pixrinse.models.defence import load_defence
from pixrinse.models.engines import load_engine
from pixrinse.models.engines.base import Sample
from pixrinse.models.images import decode
from pixrinse.models.profile import Profile
from pixrinse.models.tensors import best_device, to_images
from pixrinse.workers.runtime.settings import read_settings

DEVICE = best_device()


def eager_fp16(profile, name):
    """Channels-last, with noise from torch's generator on the GPU, which is quicker than a seeded draw."""
    defence = load_defence(profile, name).to(DEVICE, memory_format=torch.channels_last)
    defence.classifier.network.half()
    defence.classifier.dtype = torch.float16

    @torch.inference_mode()
    def classify(samples):
        pixels = torch.from_numpy(np.stack([sample.pixels for sample in samples])).to(DEVICE)
        with torch.autocast(DEVICE.type, torch.float16):
            return defence(to_images(pixels)).cpu().numpy()

    return classify


def rate(classify, batch, seconds, threads=1):
    """Images a second."""

    def loop(_):
        classify(batch)
        started, calls = time.perf_counter(), 0
        while time.perf_counter() < started + seconds:
            classify(batch)
            calls += 1
        return calls * len(batch) / (time.perf_counter() - started)

    classify(batch)
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(loop, range(threads)))


def photo_samples(folder, profile, count):
    """Real photos, since how many of them take the second look decides the speed."""
    paths = sorted(folder.glob("*.jpg"))
    spread = [paths[index * len(paths) // count] for index in range(count)]
    pixels = [decode(path.read_bytes(), profile.manifest.input) for path in spread]
    return [Sample(image, 2**200 + index) for index, image in enumerate(pixels)]


def print_kernels(classify, batch, top=22):
    with torch.profiler.profile(activities=[getattr(torch.profiler.ProfilerActivity, DEVICE.type.upper())]) as trace:
        classify(batch)
    kernels = sorted(trace.key_averages(), key=lambda event: -event.device_time_total)
    print(f"\n{sum(k.device_time_total for k in kernels):.0f} µs on the GPU for {len(batch)} images\n")
    print("| µs | Calls | Kernel |\n|---|---|---|")
    for kernel in kernels[:top]:
        print(f"| {kernel.device_time_total:.0f} | {kernel.count} | {kernel.key.replace('at::native::', '')[:130]} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="default")
    parser.add_argument("--purifier")
    parser.add_argument("--photos", type=Path, default=usual_photos(), help="a folder of JPEGs")
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--kernels", action="store_true", help="also list where the GPU's time goes")
    options = parser.parse_args()
    profile = Profile(options.profile)
    name = options.purifier or profile.manifest.default_purifier
    engine = load_engine(profile, read_settings().home / "engines")
    ours, peer = partial(engine.classify, name), eager_fp16(profile, name)
    samples = photo_samples(options.photos, profile, max(64, engine.batch_size))
    hardware = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "No GPU"

    print(f"{hardware}, {engine.name}, torch {torch.__version__}, `{name}`, in images a second\n")
    print("| Batch | Threads | Engine | Eager fp16 | Ratio |\n|---|---|---|---|---|")
    for size, threads in [(1, 1), (64, 1), (64, engine.streams), (engine.batch_size, engine.streams)]:
        mine, theirs = (rate(side, samples[:size], options.seconds, threads) for side in (ours, peer))
        print(f"| {size} | {threads} | {mine:,.0f} | {theirs:,.0f} | {mine / theirs:.2f}x |", flush=True)
    if options.kernels:
        print_kernels(ours, samples[:64])


if __name__ == "__main__":
    main()
