"""Labelled photo sets."""
