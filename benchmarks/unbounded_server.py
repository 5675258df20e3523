"""The `pixrinse` command, decoding uploads in the gateway's own threads. It is a peer, and unsafe to serve with."""

from unittest.mock import patch

from pixrinse.app.cli.main import main
from pixrinse.app.gateway import service
from pixrinse.models.images import decode

if __name__ == "__main__":
    with patch.object(service, "decode_bounded", lambda data, geometry, _allow_large: decode(data, geometry)):
        main()
