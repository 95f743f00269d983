"""Scores a trained model on any labelled scene, and measures the areas that it maps."""
