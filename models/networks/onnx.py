"""An ONNX graph as a torch network. The ONNX libraries are imported only when one is made."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

from pixrinse.models.errors import SetupError
from pixrinse.models.profile import NO_GRADIENTS


class OnnxNetwork(nn.Module):
    """Takes any number of images as (N, C, H, W), whatever the layout and the batch size of the graph's one input."""

    def __init__(self, model: Any) -> None:
        import onnx

        super().__init__()
        self.model = model
        image = _image_input(model)
        shape = [dimension.dim_value if dimension.dim_value > 0 else None for dimension in image.shape.dim]
        if len(shape) != 4 or not {shape[1], shape[3]} & {1, 3}:
            raise SetupError("unknown_model", f"The model takes {shape}, and not images with 1 or 3 channels.")
        self.channels_last = shape[1] not in (1, 3)
        if self.channels_last:
            shape = [shape[0], shape[3], shape[1], shape[2]]
        self.fixed_batch, self.channels, self.height, self.width = shape  # None where the graph takes any.
        self.input_type = onnx.helper.tensor_dtype_to_np_dtype(image.elem_type)

    def laid_out(self, images: Tensor) -> Tensor:
        """As the graph takes them. Bytes stay floats, which keeps their gradient."""
        images = images.half() if self.input_type == "float16" else images
        return images.permute(0, 2, 3, 1).contiguous() if self.channels_last else images


class RuntimeNetwork(OnnxNetwork):
    """ONNX Runtime runs the graph, so any operator will do, but there is no gradient."""

    def __init__(self, model: Any, session: Any) -> None:
        super().__init__(model)
        self._session = session

    def forward(self, images: Tensor) -> Tensor:
        if images.requires_grad or torch.compiler.is_exporting():  # With no gradient, an attack would seem to fail.
            raise SetupError("no_gradients", NO_GRADIENTS)
        return _in_batches(self._run, self.laid_out(images), self.fixed_batch or len(images))

    def _run(self, images: Tensor) -> Tensor:
        given = (images.round() if self.input_type == "uint8" else images).cpu().numpy().astype(self.input_type)
        [scores] = self._session.run(None, {self._session.get_inputs()[0].name: given})
        return torch.from_numpy(scores).to(images.device)


class ConvertedNetwork(OnnxNetwork):
    """onnx2pytorch runs the graph in torch."""

    def __init__(self, model: Any) -> None:
        from onnx2pytorch import ConvertModel

        super().__init__(model)
        with warnings.catch_warnings(action="ignore"):
            self.converted = ConvertModel(model).eval().requires_grad_(False)
        self._recorded: Callable[[Tensor], Tensor] | None = None

    def forward(self, images: Tensor) -> Tensor:
        images = self.laid_out(images)
        if torch.compiler.is_exporting() and self._recorded:
            return _in_batches(self._recorded, images, self.fixed_batch or 1)
        if self.fixed_batch:
            return _in_batches(self.converted, images, self.fixed_batch)
        scores: Tensor = self.converted(images)
        return scores

    def record(self, size: int) -> None:
        """Records the operations for one size of image, for tracers, which cannot follow a graph's sums on shapes.

        The record shares the network's weights.
        """
        example = self.laid_out(torch.zeros(self.fixed_batch or 1, self.channels or 3, size, size))
        tracer = make_fx(lambda images: self.converted(images), pre_dispatch=True, _error_on_data_dependent_ops=False)
        graph = tracer(example)
        graph.graph.eliminate_dead_code()
        for node in graph.graph.find_nodes(op="call_function", target=torch.ops.aten.true_divide.Tensor):
            node.target = torch.ops.aten.div.Tensor  # The same, under the name that OpenVINO knows.
        graph.recompile()
        self._recorded = graph.forward


def _in_batches(graph: Callable[[Tensor], Tensor], images: Tensor, batch: int) -> Tensor:
    """Runs a graph that takes exactly `batch` images. The last batch is filled up with copies."""
    rows = []
    for part in images.split(batch):
        count = int(part.shape[0])
        scores = graph(torch.cat([part, *[part[:1]] * (batch - count)]))
        rows.append((scores if scores.ndim > 1 else scores.view(batch, -1))[:count])
    return torch.cat(rows)


def _image_input(model: Any) -> Any:
    """The type of the graph's one input. Old files list their weights as inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1:
        raise SetupError("unknown_model", f"The model has {len(inputs)} inputs. It must take only the image.")
    return inputs[0].type.tensor_type
