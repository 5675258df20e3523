"""The network that `pixrinse harden` trains for small grey images."""

from torch import nn

from pixrinse.models.loading.kinds.base import Kind, with_weights
from pixrinse.models.networks.small import SmallCnn
from pixrinse.models.profile import Profile


class Small(Kind):
    name = "small"
    one_size = True

    def load(self, profile: Profile) -> nn.Module:
        return with_weights(SmallCnn(profile.manifest.input.size, len(profile.labels)), profile)
