"""A typed client for a running service. It imports no torch."""

from pixrinse.app.client.drivers import AsyncClient, Client
from pixrinse.app.gateway.schemas import Failure
from pixrinse.models.errors import CallerError, ServiceError

__all__ = ["AsyncClient", "CallerError", "Client", "Failure", "ServiceError"]
