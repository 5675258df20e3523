"""A typed client for a running service. It needs only httpx and pydantic."""

from pixrinse.app.client.drivers import AsyncClient, Client
from pixrinse.app.schemas import Failure
from pixrinse.models.errors import CallerError, ServiceError

__all__ = ["AsyncClient", "CallerError", "Client", "Failure", "ServiceError"]
