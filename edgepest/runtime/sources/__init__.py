"""Cameras and video files as streams of frames."""
