"""Scenes, labels, splits and patches."""
