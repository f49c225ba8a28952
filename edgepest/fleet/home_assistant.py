"""Each camera's steady grade as a sensor that Home Assistant finds by itself."""

import hashlib
import math
from collections.abc import Iterator

from edgepest.core.reading import CameraReading
from edgepest.fleet.messages import encoded, topic


def _key(*names: str) -> str:
    return f"edgepest_{hashlib.sha256(repr(names).encode()).hexdigest()[:16]}"


def _state_topic(reading: CameraReading) -> str:
    return topic(reading.box, reading.camera, "state", reading.series)


def announcements(reading: CameraReading, lapse_s: float) -> Iterator[tuple[str, bytes]]:
    """Topics and payloads to retain."""
    for value in ("grade", "count") if reading.task == "count" else ("grade",):
        key = _key(reading.box, reading.camera, reading.series, value)
        yield (
            f"homeassistant/sensor/{key}/config",
            encoded(
                {
                    "name": f"{reading.camera} {reading.series} {value}",
                    "unique_id": key,
                    "state_topic": _state_topic(reading),
                    "value_template": f"{{{{ value_json['{value}'] }}}}",
                    "json_attributes_topic": _state_topic(reading),
                    "availability_topic": topic(reading.box, "available"),
                    "expire_after": math.ceil(lapse_s),
                    "device": {"identifiers": [_key(reading.box)], "name": reading.box, "model": "edgepest"},
                    **({"state_class": "measurement"} if value == "count" else {}),
                }
            ),
        )


def state(reading: CameraReading) -> tuple[str, bytes]:
    """Apart from the readings' topic, where a backlog would replay old grades as news."""
    fields = {"grade": reading.steady_label, "count": reading.steady_count, "status": reading.status}
    return _state_topic(reading), encoded(fields)
