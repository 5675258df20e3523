"""Loaded into services under test. It blocks, and writes down, network use and unpickling."""

import os
import sys

LOOPBACK = ("127.0.0.1", "::1", "localhost")


def audit(event, arguments):
    if event == "socket.getaddrinfo":
        allowed = arguments[0] in LOOPBACK
    elif event in ("socket.connect", "socket.sendto"):
        allowed = isinstance(arguments[1], str) or arguments[1][0] in LOOPBACK
    else:
        allowed = event != "pickle.find_class"
    if not allowed:
        with open(os.environ["GUARD_LOG"], "a") as log:  # noqa: PTH123
            print(event, arguments, file=log)
        raise PermissionError(event)


sys.addaudithook(audit)
with open(os.environ["GUARD_LOG"] + ".loaded", "a") as loaded:  # noqa: PTH123
    print(*sys.orig_argv, file=loaded)
