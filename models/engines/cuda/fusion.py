"""Rewrites convolutional networks so that a bias, a residual and a ReLU cost no pass over memory of their own."""

import operator
from typing import Any

import torch
from timm.models.resnet import ResNet
from torch import Tensor, fx, nn
from torch.nn import functional as F

from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.networks.folding import fold_batch_norms
from pixrinse.models.networks.unet import UNet


class ConvRelu(nn.Module):
    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = convolution.weight, convolution.bias
        self.geometry: Any = convolution.stride, convolution.padding, convolution.dilation, 1

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        if not x.is_cuda:
            return (F.conv2d(x, self.weight, self.bias, *self.geometry) + (0 if residual is None else residual)).relu()
        if residual is None:
            return torch.cudnn_convolution_relu(x, self.weight, self.bias, *self.geometry)
        return torch.cudnn_convolution_add_relu(x, self.weight, residual, 1, self.bias, *self.geometry)


class Narrowed(nn.Module):
    """A network in a narrow type, inside a purifier whose other arithmetic stays in float32."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network = network.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.dtype = dtype

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.network(x.to(self.dtype))
        return output.float()


def fuse_purifier(purifier: nn.Module, dtype: torch.dtype, differentiable: bool = False) -> None:
    """Only its U-Nets change. They add a correction, so the image itself stays in float32."""
    for name, module in list(purifier.named_modules()):
        if isinstance(module, UNet):
            fold_batch_norms(module)
            network = module if differentiable else fuse(module)  # cuDNN's fused kernels have no gradient.
            purifier.set_submodule(name, Narrowed(network, dtype).requires_grad_(False))


def fuse_classifier(classifier: Classifier) -> None:
    """Its batch norms must be folded already. Other families than ResNet may not trace, and stay as they are."""
    if isinstance(classifier.network, ResNet):
        classifier.network = fuse(classifier.network)


def fuse(network: nn.Module) -> nn.Module:
    """`network` gives up its layers to the result."""
    traced = fx.symbolic_trace(network)
    modules: dict[Any, Any] = dict(traced.named_modules())

    def of_kind(kind: type) -> list[Any]:
        return [node for node in traced.graph.find_nodes(op="call_module") if type(modules[node.target]) is kind]

    def fusable(node: Any) -> bool:
        layer = modules.get(node.target) if isinstance(node, fx.Node) and len(node.users) == 1 else None
        return type(layer) is nn.Conv2d and layer.groups == 1 and layer.bias is not None

    for node in of_kind(nn.Identity):
        node.replace_all_uses_with(node.args[0])
        traced.graph.erase_node(node)
    for relu in of_kind(nn.ReLU):
        [source] = relu.args
        is_sum = source.target is operator.add and len(source.users) == 1
        convolution, *residual = source.args if is_sum else [source]
        if fusable(convolution):
            for shortcut in (modules[node.target] for node in residual if fusable(node)):
                modules[convolution.target].bias.data += shortcut.bias
                shortcut.bias = None
            name = f"fused_{convolution.name}"
            traced.add_submodule(name, ConvRelu(modules[convolution.target]))
            with traced.graph.inserting_before(relu):
                relu.replace_all_uses_with(traced.graph.call_module(name, (*convolution.args, *residual)))
            for node in dict.fromkeys([relu, source, convolution]):
                traced.graph.erase_node(node)
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced
