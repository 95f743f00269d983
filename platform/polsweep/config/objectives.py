"""What each task measures, and in which direction each measure improves. Free of torch."""

_CLASSIFICATION = ("oa", "aa", "kappa", "f1", "loss")
_CONSISTENCY = ("circular_consistency", "cropped_consistency")
_FIDELITY = ("amplitude_error", "phase_error", "h_alpha_oa", "h_alpha_f1", "cameron_oa", "cameron_f1")

# Measured on validation items after every epoch. The first is the task's main metric.
EACH_EPOCH = {
    "pixel": _CLASSIFICATION,
    "image": _CLASSIFICATION,
    "segmentation": _CLASSIFICATION,
    "reconstruction": ("mse", "loss"),
}
# Measured once, with the kept weights, since they take several more passes.
AT_THE_END = {
    "pixel": (),
    "image": _CONSISTENCY,
    "segmentation": _CONSISTENCY,
    "reconstruction": (*_FIDELITY, "circular_error", "cropped_error", "latent_ratio"),
}
COSTS = ("parameters", "seconds")


def objectives(task: str) -> list[str]:
    """What a search may optimise."""
    return [f"val_{name}" for name in EACH_EPOCH[task] + AT_THE_END[task]] + list(COSTS)


def sign(metric: str) -> int:
    """1 if higher is better, else -1."""
    return -1 if metric.endswith(("loss", "mse", "error", "ratio", *COSTS)) else 1
