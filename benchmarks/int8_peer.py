"""Quantises the undefended ResNet-50 for LitServe, as a careful user would: `python int8_peer.py PHOTOS OUT.xml`."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pixrinse.models.engines.openvino.runtime import openvino
from pixrinse.models.system.hardware import has_vnni

SIZE, RESIZE = 224, 235


def crop(file) -> np.ndarray:
    """uint8, of shape (1, SIZE, SIZE, 3). The graph normalises, which is quicker than doing so in Python."""
    image = Image.open(file).convert("RGB")
    return np.asarray(ImageOps.fit(image, (SIZE, SIZE), Image.Resampling.BICUBIC, bleed=(1 - SIZE / RESIZE) / 2))[None]


def export(photos: Path, out: Path) -> None:
    import nncf
    import timm
    import torch

    network = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    program = torch.export.export(network, (torch.zeros(1, 3, SIZE, SIZE),))
    graph = openvino.convert_model(program, input=[1, 3, SIZE, SIZE])
    steps = openvino.preprocess.PrePostProcessor(graph)
    steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    steps.input().model().set_layout(openvino.Layout("NCHW"))
    mean, deviation = ([255 * value for value in network.pretrained_cfg[name]] for name in ("mean", "std"))
    steps.input().preprocess().convert_element_type(openvino.Type.f32).mean(mean).scale(deviation)
    crops = [crop(path) for path in sorted(photos.iterdir())]
    overflow_fix = nncf.OverflowFix.DISABLE if has_vnni() else nncf.OverflowFix.ENABLE
    options = nncf.AdvancedQuantizationParameters(overflow_fix=overflow_fix)
    quantised = nncf.quantize(steps.build(), nncf.Dataset(crops), subset_size=len(crops), advanced_parameters=options)
    openvino.save_model(quantised, out, compress_to_fp16=False)


if __name__ == "__main__":
    export(Path(sys.argv[1]), Path(sys.argv[2]))
