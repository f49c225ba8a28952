"""The monitor: cameras, models and a store, left running."""
