"""Trained models at work: checkpoints, and maps of whole scenes."""
