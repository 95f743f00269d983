"""The task of reproducing each tile, and the measures of how much of its polarimetry survives."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn

from polsweep.data.normalization import in_scene_units, log_amplitude_layers
from polsweep.models.polyphase.options import AutoencoderOptions
from polsweep.polarimetry.coherent import cameron, krogager, pauli_amplitudes
from polsweep.polarimetry.filters import boxcar
from polsweep.polarimetry.h_a_alpha import h_a_alpha, zones
from polsweep.polarimetry.legends import ZONES, CameronClass
from polsweep.polarimetry.matrices import outer_product, power, s2_to_t3
from polsweep.polarimetry.stacks import join_layers
from polsweep.records.metrics import Evaluation, scores
from polsweep.training import workers
from polsweep.training.shifts import SHIFT_KINDS, shifted_outputs
from polsweep.training.tasks.base import Task
from polsweep.training.tasks.training_set import Batch

_WINDOW = 7
_CLASS_COUNTS = {"h_alpha": len(ZONES), "cameron": len(CameronClass)}
_PICTURED_TILES = 4


class ReconstructionTask(Task):
    def output_shape(self, items: Tensor) -> tuple[int, ...]:
        return len(items), len(self.data.channels), self.size, self.size

    def summed_loss(self, model: nn.Module, batch: Batch, key: Tensor | int) -> Tensor:
        inputs = self.inputs(batch.items)
        return self._summed_loss(model(batch.kept or inputs), inputs, batch.labels >= 0)

    def _summed_loss(self, outputs: Tensor, inputs: Tensor, valid: Tensor) -> Tensor:
        if self.users_loss:
            return (self.users_loss(outputs * valid[:, None], inputs) * valid.sum((1, 2))).sum()
        return (power(outputs - inputs).mean(1) * valid).sum()

    @torch.no_grad()
    def evaluate(self, indices: np.ndarray, thorough: bool) -> Evaluation:
        # `sums` holds each mean as its sum and its count, and each confusion matrix.
        sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), dtype=torch.float64, device=self.device))
        errors, loss = [], torch.zeros((), dtype=torch.float64, device=self.device)
        for items in self.own_batches(indices):
            inputs = self.inputs(items)
            outputs = self.outputs(items)
            errors.append(power(outputs - inputs).mean(1))
            loss += self._summed_loss(outputs, inputs, self.labels_of(items) >= 0)
            if thorough:
                for name, tally in self._tallies(items, inputs, outputs).items():
                    sums[name] = sums[name] + tally
        units = self.units(self.tensor(indices))
        valid = self.labels[units] >= 0
        squared = workers.join_shares(torch.cat(errors), len(indices))[valid].double().cpu().numpy()
        metrics, confusions = {"mse": float(squared.mean()), "loss": float(workers.total(loss)) / len(squared)}, {}
        for name, tally in sums.items():
            totals = workers.total(tally).cpu().numpy()
            if name not in _CLASS_COUNTS:
                metrics[name] = float(totals[0] / max(totals[1], 1))
            elif totals.any():
                confusions[name] = totals.astype(np.int64)
                metrics |= {f"{name}_{key}": scores(confusions[name])[key] for key in ("oa", "f1")}
        if thorough and isinstance(options := self.settings.model_options, AutoencoderOptions):
            metrics["latent_ratio"] = options.latent_ratio(len(self.data.channels))
        return Evaluation(metrics, confusions, units[valid].cpu().numpy(), squared, None)

    @torch.no_grad()
    def pictures(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        items = self.tensor(indices[np.unique(np.linspace(0, len(indices) - 1, _PICTURED_TILES).astype(int))])
        pair = self._in_scene_units(items, self.model.eval()(self.inputs(items)))
        decomposed = [self._decompositions(values) for values in pair]
        found = {name: torch.stack([each[name] for each in decomposed]) for name in decomposed[0]} | self._errors(*pair)
        return {name: values.cpu().numpy() for name, values in found.items()}

    def _in_scene_units(self, items: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (N, size, size, C) originals and their reconstructions, both NaN where there is no data."""
        originals = self.patches(items)
        restored = in_scene_units(self.predictor.normalization, outputs.permute(0, 2, 3, 1))
        return originals, torch.where(originals.isnan(), originals, restored).contiguous()

    def _errors(self, originals: Tensor, restored: Tensor) -> dict[str, Tensor]:
        """Return the signed errors, in dB of power and in degrees, of each value that has a phase to keep."""
        layers = log_amplitude_layers(self.predictor.normalization, originals.real)
        low = join_layers([torch.full_like(layer, own.low) for own, layer in layers])
        kept = originals.abs() > low
        originals, restored, low = originals[kept], restored[kept], low[kept]
        decibels = (20 if self.data.basis == "S2" else 10) * (restored.abs().clamp(min=low) / originals.abs()).log10()
        return {"amplitude_error": decibels, "phase_error": (restored * originals.sgn().conj()).angle().rad2deg()}

    def _decompositions(self, values: Tensor) -> dict[str, Tensor]:
        """Return the decompositions that these channels allow, each (N, size, size, ...). Class 0 means none."""
        is_scattering, channels = self.data.basis == "S2", values.shape[-1]
        if channels == 1 or self.data.basis in ("intensity", "stack"):
            return {}
        if not is_scattering:
            matrices = values
        elif channels == 4:
            matrices = s2_to_t3(values)
        else:
            matrices = outer_product(values)
        entropy, _, alpha = h_a_alpha(boxcar(matrices, _WINDOW))
        # A pixel has a zone only if its whole window lies in the tile.
        inner = torch.zeros(self.size, self.size, dtype=torch.bool, device=self.device)
        inner[_WINDOW // 2 : -(_WINDOW // 2), _WINDOW // 2 : -(_WINDOW // 2)] = True
        decomposed = {"h_alpha": zones(entropy, alpha) * inner, "entropy": entropy, "alpha": alpha}
        if matrices.shape[-1] == 6:
            decomposed |= {"pauli": pauli_amplitudes(matrices), "krogager": krogager(matrices)}
        if is_scattering and channels == 4:
            decomposed["cameron"] = cameron(values).classes
        return decomposed

    def _tallies(self, items: Tensor, inputs: Tensor, outputs: Tensor) -> dict[str, Tensor]:
        """Return one batch's share of the costlier metrics: a sum and a count for each mean, and confusion matrices."""
        originals, restored = self._in_scene_units(items, outputs)
        samples = {name: errors.abs() for name, errors in self._errors(originals, restored).items()}
        for kind in SHIFT_KINDS:
            plain, moved, compared = shifted_outputs(self.model, inputs, outputs, items, kind, self.settings)
            samples[f"{kind}_error"] = (power(plain - moved).sum(1) * compared).sum((1, 2)).sqrt()
        tallies = {name: torch.stack([x.double().sum(), x.new_tensor(len(x)).double()]) for name, x in samples.items()}
        truth, found = self._decompositions(originals), self._decompositions(restored)
        for name in _CLASS_COUNTS.keys() & truth.keys():
            count, scored = _CLASS_COUNTS[name] + 1, truth[name] > 0
            cells = truth[name][scored].long() * count + found[name][scored]
            tallies[name] = torch.bincount(cells, minlength=count**2).view(count, count).double()
        return dict(sorted(tallies.items()))  # Workers add them up in one order.
