"""The kinds of classifier that a profile can name. To add one, write a `Kind` and list it here."""

from pixrinse.models.loading.kinds.base import Kind
from pixrinse.models.loading.kinds.onnx import Onnx, OnnxRuntime
from pixrinse.models.loading.kinds.python import Python
from pixrinse.models.loading.kinds.small import Small
from pixrinse.models.loading.kinds.timm import Timm
from pixrinse.models.loading.kinds.torchvision import Torchvision
from pixrinse.models.loading.kinds.transformers import Transformers

# `pixrinse init` asks them in this order.
_KINDS = (Onnx(), OnnxRuntime(), Timm(), Transformers(), Torchvision(), Python(), Small())
KINDS: dict[str, Kind] = {kind.name: kind for kind in _KINDS}
