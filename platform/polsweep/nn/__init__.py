"""Layers for complex and real tensors."""
