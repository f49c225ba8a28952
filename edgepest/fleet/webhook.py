"""Deliver an alert to a webhook."""

import logging
import threading
from contextlib import closing
from typing import Any

import httpx2

from edgepest.core.http import HttpClient
from edgepest.core.secrets import Address
from edgepest.fleet.messages import encoded

log = logging.getLogger(__name__)

TIMEOUT_S = 10.0


def _request_status_code(url: str, body: bytes) -> int | None:
    """Return None if there is no response within TIMEOUT_S."""
    with closing(HttpClient(Address.parse(url), TIMEOUT_S)) as client:
        deadline = threading.Timer(TIMEOUT_S, client.abort)
        deadline.daemon = True
        deadline.start()
        try:
            # Many receivers refuse a request without sending a challenge.
            with closing(client.send(body, assume_basic=True)) as response:
                return response.status_code
        except (OSError, httpx2.HTTPError, httpx2.InvalidURL):
            return None
        finally:
            deadline.cancel()


def post_alert(url: str, alert: dict[str, Any]) -> bool:
    """Return whether the receiver accepted `alert`."""
    status_code = _request_status_code(url, encoded(alert))
    if status_code and 200 <= status_code < 300:
        return True
    # Neither the URL nor an error's text is shown: a webhook's path is often its secret.
    cause = f"HTTP {status_code}" if status_code else "no answer"
    log.warning("The webhook of the alert '%s' gave %s. It will be tried again.", alert["rule"], cause)
    return False
