"""What a campaign gives up for a model that has left a worker unable to use its GPU."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from polsweep.training.spec import RunSpec
from polsweep.user_code.loading import portable


class Fallbacks:
    """A model first loses its CUDA graphs, and then its kernels. That holds for all its later runs too.

    Args:
        allows_graphs: Whether the job allows CUDA graphs at all.
        say: Tells the user what was given up.
    """

    def __init__(self, allows_graphs: bool, say: Callable[[str], None]) -> None:
        self._allows_graphs, self._say = allows_graphs, say
        self._without_graphs: set[str] = set()
        self._without_kernels: set[str] = set()

    def applied(self, spec: RunSpec) -> RunSpec:
        """Return the spec without what its model has lost."""
        model = spec.settings.model["name"]
        return replace(
            spec,
            allows_graphs=spec.allows_graphs and self._allows_graphs and model not in self._without_graphs,
            allows_kernels=model not in self._without_kernels,
        )

    def note_failure(self, group: Sequence[RunSpec], cause: str) -> bool:
        """Learn from a group whose worker failed. Return whether its runs are to go on, each in a worker of its own."""
        networks = [spec for spec in group if not spec.settings.control]
        if len({spec.settings.model["name"] for spec in networks}) != 1:
            return len(group) > 1  # Only on their own will they show which model is to blame.
        model = networks[0].settings.model["name"]
        if any(spec.allows_graphs and spec.settings.is_graph_safe for spec in networks):
            self._give_up(self._without_graphs, model, f"CUDA graphs: more slowly, with the same results. Why: {cause}")
        elif any(spec.allows_kernels for spec in networks):
            effect = "more slowly, and with results that differ in rounding"
            self._give_up(self._without_kernels, model, f"Triton's kernels: {effect}. Why: {cause}")
        elif len(group) == 1:
            # Plain torch fails too, so the run itself is at fault, and the model's other runs need not be slow.
            self._without_graphs.discard(model)
            self._without_kernels.discard(model)
            return False
        return True

    def _give_up(self, models: set[str], model: str, what: str) -> None:
        if model not in models:
            models.add(model)
            self._say(f"A worker's GPU failed, so {portable(model)} goes on in a new one without {what}")
