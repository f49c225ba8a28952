"""Readings in SQLite, and their evidence pictures."""
