"""From readings to decisions: need, alerts, MQTT, the hub and metrics."""
