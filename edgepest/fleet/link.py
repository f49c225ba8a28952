"""One connection to a broker, made again for ever."""

import logging
import math
import ssl
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

from edgepest.core.errors import BadInput
from edgepest.core.secrets import Address
from edgepest.runtime.supervision import run_supervised

log = logging.getLogger(__name__)

_KEEPALIVE_S, _LONGEST_RETRY_S, _IN_FLIGHT = 30, 10, 100


@dataclass(frozen=True)
class Broker:
    address: Address
    ca_file: Path | None = None

    def tls(self) -> ssl.SSLContext | None:
        if not self.address.uses_tls:
            if self.ca_file:
                raise BadInput("A ca_file is for TLS. Start the broker's URL with mqtts://.")
            return None
        try:
            return ssl.create_default_context(cafile=self.ca_file)
        except OSError:
            raise BadInput(f"{self.ca_file} is not a certificate in PEM form. Check ca_file.") from None


class _SupervisedClient(mqtt.Client):
    """paho's network thread would end for good at the first exception."""

    def __init__(self, client_id: str, clean_session: bool) -> None:
        super().__init__(CallbackAPIVersion.VERSION2, client_id, clean_session=clean_session)
        self.closed = threading.Event()
        # A callback's exception is only logged: a restarted loop would hand it the same packet again.
        self.suppress_exceptions = True
        self.on_log = self._log_callback_error

    @staticmethod
    def _log_callback_error(client: mqtt.Client, user_data: Any, level: int, message: str) -> None:
        if message.startswith("Caught exception"):
            log.error("MQTT: %s", message)

    def loop_forever(self, timeout: float = 1.0, retry_first_connection: bool = False) -> Any:
        run_supervised("MQTT", partial(super().loop_forever, timeout, retry_first_connection), self.closed)


class Link:
    """`on_message` gets a topic, a payload and whether it was retained, on the network's thread."""

    def __init__(
        self,
        broker: Broker,
        name: str,
        topics: Sequence[str],
        on_message: Callable[[str, bytes, bool], None],
        will: tuple[str, bytes] | None = None,
    ) -> None:
        self.connections, self._connected_at_s = 0, math.inf
        self._broker, self._topics, self._trouble = broker, topics, ""
        self._unacknowledged, self._changed = 0, threading.Condition()
        # The broker keeps a hub's messages while it is away. A box has only stale requests to miss.
        client = self._client = _SupervisedClient(name, clean_session=bool(will))
        client.on_connect, client.on_publish = self._connected, self._acknowledged
        client.on_connect_fail = lambda *_: self._warn(f"cannot be reached ({_cause()})")
        client.on_disconnect = lambda *_: self._warn("closed the connection")
        client.on_message = lambda _, __, message: on_message(
            message.topic, bytes(message.payload), message.retain
        )
        client.reconnect_delay_set(1, _LONGEST_RETRY_S)
        client.max_inflight_messages_set(_IN_FLIGHT)
        if broker.address.user:
            client.username_pw_set(broker.address.user, broker.address.password)
        if context := broker.tls():
            client.tls_set_context(context)
        if will:
            client.will_set(*will, qos=1, retain=True)
        client.connect_async(*broker.address.endpoint, _KEEPALIVE_S)

    def start(self) -> None:
        self._client.loop_start()

    def _warn(self, trouble: str) -> None:
        if not self._trouble:
            log.warning("The broker at %s %s. Trying again.", self._broker.address.url, trouble)
        self._trouble = trouble

    def _connected(self, client: mqtt.Client, _: Any, __: Any, answer: Any, ___: Any) -> None:
        if answer.is_failure:
            self._warn(f"refused the connection: {str(answer).lower()}")
            return
        log.info("Connected to the broker at %s.", self._broker.address.url)
        client.subscribe([(topic, 1) for topic in self._topics])
        self._connected_at_s = time.monotonic()
        self._trouble, self.connections = "", self.connections + 1

    def _acknowledged(self, *_: Any) -> None:
        with self._changed:
            self._unacknowledged -= 1
            if not self._unacknowledged:
                self._changed.notify_all()

    @property
    def is_up(self) -> bool:
        return self._client.is_connected()

    @property
    def up_for_s(self) -> float:
        return time.monotonic() - self._connected_at_s

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> mqtt.MQTTMessageInfo:
        """It waits in memory until the broker takes it, so publish no more until `settled`."""
        with self._changed:
            self._unacknowledged += 1
        return self._client.publish(topic, payload, qos=1, retain=retain)

    def settled(self, patience_s: float) -> bool:
        """Whether the broker has taken everything."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._unacknowledged, patience_s)

    def delivers(self, topic: str, payload: bytes, patience_s: float) -> bool:
        """Whether the broker took this one message in time. If not, it may still."""
        with suppress(RuntimeError, ValueError):
            (receipt := self.publish(topic, payload)).wait_for_publish(patience_s)
            return receipt.is_published()
        return False

    def close(self) -> None:
        self._trouble = "closed"
        self._client.closed.set()
        self._client.disconnect()
        threading.Thread(
            target=self._client.loop_stop, daemon=True
        ).start()  # it may be inside a slow connect


def _cause() -> str:
    """paho calls back from within its `except` block, and passes no error."""
    error = sys.exc_info()[1]
    return str(getattr(error, "verify_message", None) or getattr(error, "strerror", None) or error)
