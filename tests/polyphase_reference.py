"""The polyphase networks, literally and slowly, in torch's complex arithmetic. Only a model's parameters are read."""

import torch
import torch.nn.functional as F


def numbers(parts):
    """(..., 2) real parts to complex numbers, or (..., 1) to real ones."""
    return torch.complex(parts[..., 0], parts[..., 1]) if parts.shape[-1] == 2 else parts[..., 0]


def parts(z):
    return torch.stack([z.real, z.imag], -1) if z.is_complex() else z[..., None]


def convolve(layer, z):
    weight, reach = numbers(layer.weight.movedim(0, -1)), layer.weight.shape[1] // 2
    taps = range(2 * reach + 1)
    y = sum(
        torch.einsum("nihw,io->nohw", z.roll((reach - i, reach - j), (2, 3)), weight[i, j]) for i in taps for j in taps
    )
    return y if layer.bias is None else y + numbers(layer.bias.view(y.shape[1], -1))[:, None, None]


def batch_norm(layer, z):
    x = parts(z).transpose(0, 1).flatten(1, 3)
    mean, covariance = layer.running_mean, layer.running_covariance
    if layer.training:
        mean = x.mean(1)
        covariance = (x - mean[:, None]).mT @ (x - mean[:, None]) / x.shape[1]
    values, vectors = torch.linalg.eigh(covariance + 1e-5 * torch.eye(x.shape[2]))
    whitened = (x - mean[:, None]) @ vectors @ torch.diag_embed(values**-0.5) @ vectors.mT
    y = numbers(whitened @ layer.gain.mT + layer.bias[:, None])
    return y.view(z.shape[1], len(z), *z.shape[2:]).transpose(0, 1)


def activate(layer, z):
    z = z if layer.norm is None else batch_norm(layer.norm, z)
    return F.relu(z.abs() + layer.offset) * z.sgn() if z.is_complex() else F.relu(z)


def block(layer, z):
    hidden = activate(layer.first_activation, convolve(layer.first, z))
    return activate(layer.second_activation, convolve(layer.second, hidden)) + convolve(layer.shortcut, z)


def low_pass(z):
    return sum(z.roll((i, j), (2, 3)) * (2 - abs(i)) * (2 - abs(j)) for i in (-1, 0, 1) for j in (-1, 0, 1)) / 16


def max_pool(z):
    window = torch.stack([z.roll((-i, -j), (2, 3)) for i in (0, 1) for j in (0, 1)])
    return window.gather(0, (window.abs() if z.is_complex() else window).argmax(0, keepdim=True))[0]


def project(kind, layer, z):
    """Explicit projections give real numbers. The implicit ones leave their work to `softmax`."""
    if kind == "norm":
        return z.abs()
    if kind == "polydec":
        powers = [(i, j) for i in range(layer.order + 1) for j in range(layer.order + 1 - i)]
        return sum(weight * z.real**i * z.imag**j for weight, (i, j) in zip(layer.weight, powers, strict=True))
    if kind == "mlp":
        x = layer.layers[0](parts(z))
        for linear in layer.layers[1:]:
            x = linear(F.relu(x))
        return x[..., 0]
    return z


def softmax(kind, scores):
    if kind == "msoftmax":
        return (scores.real.softmax(1) + scores.imag.softmax(1)) / 2
    if kind == "psoftmax":
        product = scores.real.softmax(1) * scores.imag.softmax(1)
        return product / product.sum(1, keepdim=True)
    return scores.softmax(1)


def choose(sampler, phases, sampling, kind):
    if sampling in ("lpf", "stride"):
        return torch.eye(4)[[3 if sampling == "lpf" else 0] * len(phases[0])]
    if sampling == "aps":
        return torch.eye(4)[torch.stack([phase.abs().square().sum((1, 2, 3)) for phase in phases], 1).argmax(1)]
    rated = [project(kind, sampler.projection, block(sampler.scorer, phase)) for phase in phases]
    scores = torch.stack([ratings.mean((1, 2, 3)) for ratings in rated], 1)
    if not sampler.training:
        return torch.eye(4)[softmax(kind, scores).argmax(1)]
    noise = -torch.empty(parts(scores).shape, dtype=torch.float64).exponential_().log()
    return softmax(kind, (scores + numbers(noise).to(scores.dtype)) / sampler.temperature)


def network(name, model, z, options):
    """Class probabilities, or the reconstruction. Sides must be multiples of 2^depth, and Gumbel samples soft."""
    sampling, is_complex = options["sampling"], options["domain"] == "complex"
    kind = options.get("projection", "norm") if is_complex else "none"
    smooth, offsets = options.get("low_pass", sampling == "lpf"), [(0, 0), (0, 1), (1, 0), (1, 1)]
    z = convolve(model.encoder.stem, z if is_complex else torch.cat([z.real, z.imag], 1))
    trail = []
    for sampler, layer in zip(model.encoder.samplers, model.encoder.blocks, strict=True):
        pooled = max_pool(z) if options["max_pool"] else z
        phases = [(low_pass(pooled) if smooth else pooled)[..., i::2, j::2] for i, j in offsets]
        weights = choose(sampler, phases, sampling, kind).T[..., None, None, None]
        trail.append((z, weights))
        z = block(layer, sum(weight * phase for weight, phase in zip(weights, phases, strict=True)))
    if name == "resnet":
        z = convolve(model.head.linear, z.mean((2, 3), keepdim=True))
        z = activate(model.head.activation, z) if is_complex else batch_norm(model.head.activation, z)
        return softmax(kind, project(kind, model.head.projection, z)).flatten(1)
    for layer, (skip, weights) in zip(model.decoder.blocks, trail[::-1], strict=True):
        if sampling in ("lpf", "stride"):
            doubled = [F.interpolate(part, scale_factor=2, mode="bilinear") for part in parts(z).unbind(-1)]
            z = numbers(torch.stack(doubled, -1))
        else:
            doubled = z.new_zeros(*z.shape[:2], *skip.shape[2:])
            for (i, j), weight in zip(offsets, weights, strict=True):
                doubled[..., i::2, j::2] = weight * z
            z = 4 * low_pass(doubled) if smooth else doubled
        z = block(layer, torch.cat([skip, z], 1) if name == "unet" else z)
    z = convolve(model.decoder.output, z)
    if name == "unet":
        return softmax(kind, project(kind, model.projection, z))
    return z if is_complex else torch.complex(*z.chunk(2, 1))


def error(value, truth):
    """The relative L2 error."""
    return float((value - truth).detach().norm() / truth.detach().norm().clamp(min=1e-30))


def gradients(output, inputs):
    """The gradients of a fixed random linear function of `output`."""
    direction = torch.randn(output.shape, dtype=torch.complex128, generator=torch.Generator().manual_seed(1))
    return torch.autograd.grad((output * direction).real.sum(), inputs)
