"""An ensemble of small networks that see a pixel's surroundings at several scales."""
