"""Opens connections to Redis, and checks that the server is of a kind that the queue can use."""

from typing import Any

import redis.asyncio
from redis.backoff import NoBackoff
from redis.exceptions import ReadOnlyError, RedisError
from redis.retry import Retry

from pixrinse.models.errors import SetupError

SILENCE_S = 5  # A Redis that says nothing for this long is taken to be down.
OLDEST_VERSION = 7


def connect(url: str, timeout_s: float = SILENCE_S) -> Any:
    """A blocking client, which several threads may share.

    After a failover the old primary stays reachable, and refuses writes. A refused command has changed nothing, so it
    is sent once more. redis-py does that on a new connection, which finds the new primary behind the same name.
    """
    return redis.Redis.from_url(
        url,
        max_connections=1024,
        socket_timeout=timeout_s,
        socket_connect_timeout=timeout_s,
        retry=Retry(NoBackoff(), 1, (ReadOnlyError,)),
    )


def connect_async(url: str) -> Any:
    """A client with no timeout of its own, as the dispatcher sets a deadline round each command."""
    pool = redis.asyncio.BlockingConnectionPool.from_url(url, max_connections=32, socket_timeout=None)
    return redis.asyncio.Redis.from_pool(pool)


def check_server(url: str) -> None:
    """Raises a SetupError for a server that can never work. One that is down may yet come up, and passes."""
    try:
        with connect(url, timeout_s=2) as client:
            reply = client.execute_command("HELLO")  # Unlike INFO, any user may send it.
    except RedisError as error:
        if "cluster" in str(error).lower() and isinstance(error, redis.ResponseError):  # It has only database 0.
            raise _unfit("Redis Cluster") from None
        return
    facts = reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))
    mode, version = facts[b"mode"].decode(), facts[b"version"].decode()
    if mode != "standalone":
        raise _unfit(f"Redis {mode.title()}")
    if int(version.split(".")[0]) < OLDEST_VERSION:
        raise _unfit(f"Redis {version}")


def _unfit(found: str) -> SetupError:
    return SetupError(
        "bad_setting",
        f"PIXRINSE_REDIS_URL points at {found}, which is not supported. "
        f"Use a single primary of version {OLDEST_VERSION} or later, with or without replicas.",
    )
