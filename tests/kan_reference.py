"""CV-CPKAN's equations as the paper writes them, slowly and in double precision. Shares only weights with the model."""

import torch
import torch.nn.functional as F


def b_splines(x, size, extent):
    """The Cox–de Boor recursion, on a uniform grid with three extra knots on each side."""
    knots = torch.arange(-3, size + 4, dtype=x.dtype) * (2 * extent / size) - extent
    x = x[..., None]
    bases = ((x >= knots[:-1]) & (x < knots[1:])).to(x.dtype)
    for degree in (1, 2, 3):
        rising = (x - knots[: -degree - 1]) / (knots[degree:-1] - knots[: -degree - 1])
        falling = (knots[degree + 1 :] - x) / (knots[degree + 1 :] - knots[1:-degree])
        bases = rising * bases[..., :-1] + falling * bases[..., 1:]
    return bases


def real_kan(layer, function, x):
    """Eqs. 2 and 3: the sum over taps and channels of w1·SiLU(x) + w2·Σ s·B(x), on the zero-padded input."""
    w1, w2, s = (p[function].double() for p in (layer.silu_weight, layer.spline_scale, layer.coefficients))
    (k1, k2), (height, width) = s.shape[:2], x.shape[2:]
    padded = F.pad(x, (k2 // 2, k2 // 2, k1 // 2, k1 // 2))
    y = 0
    for a in range(k1):
        for b in range(k2):
            tap = padded[:, :, a : a + height, b : b + width]
            bases = b_splines(tap, layer.grid.size, layer.grid.range)
            y = y + torch.einsum("nchw,co->nohw", tap * torch.sigmoid(tap), w1[a, b, :, 0])
            y = y + torch.einsum("nchwi,cio->nohw", bases, w2[a, b] * s[a, b])
    return y


def kan(layer, z):
    """Eq. 5, with the plus sign that Eq. 4 gives."""
    if not z.is_complex():
        return real_kan(layer, 0, z)
    return torch.complex(
        real_kan(layer, 0, z.real) - real_kan(layer, 1, z.imag), real_kan(layer, 0, z.imag) + real_kan(layer, 1, z.real)
    )


def convolution(layer, z):
    if hasattr(layer, "coefficients"):
        return kan(layer, z)
    weight, bias = layer.weight.double(), layer.bias.double()
    weight, bias = (
        (torch.complex(*weight), torch.complex(bias[::2], bias[1::2])) if z.is_complex() else (weight[0], bias)
    )
    return F.conv2d(z, weight.permute(3, 2, 0, 1), bias, padding="same")


def batch_norm(layer, z):
    """Whitening with the batch's statistics, by the inverse of the covariance's square root (Denman–Beavers)."""
    if not z.is_complex():
        return F.batch_norm(z, None, None, layer.gain[:, 0].double(), layer.bias[:, 0].double(), training=True)
    samples = torch.view_as_real(z).transpose(0, 1).flatten(1, 3)
    centred = samples - samples.mean(1, keepdim=True)
    root = centred.mT @ centred / samples.shape[1] + 1e-5 * torch.eye(2)
    inverse_root = torch.eye(2, dtype=root.dtype).expand_as(root)
    for _ in range(25):
        root, inverse_root = (root + inverse_root.inverse()) / 2, (inverse_root + root.inverse()) / 2
    rr, ri, ii = layer.gain.double().T
    gain = torch.stack([rr, ri, ri, ii], 1).view(-1, 2, 2)
    out = centred @ inverse_root.mT @ gain.mT + layer.bias.double()[:, None]
    return torch.view_as_complex(out.contiguous()).view(z.shape[1], z.shape[0], *z.shape[2:]).transpose(0, 1)


def block(module, z):
    if not hasattr(module, "branches"):
        return batch_norm(module[1], convolution(module[0], z))
    raw = torch.cat([convolution(branch, z) for branch in module.branches], 1)
    return convolution(module.mix, torch.cat([raw, batch_norm(module.norm, raw)], 1))  # Eq. 10


def network(model, z):
    z = z.to(torch.complex128)
    if not model.is_complex:
        z = torch.cat([z.real, z.imag[:, model.real_channels :]], 1)
    for module, activation, _ in model.stages:
        z = block(module, z)
        parts = [z.real, z.imag] if z.is_complex() else [z]
        parts = [
            F.avg_pool2d(torch.where(x > 0, x, a * x), 2)
            for x, a in zip(parts, activation.slopes.double(), strict=True)
        ]
        z = torch.complex(*parts) if z.is_complex() else parts[0]
    return z.flatten(1) @ model.head.weight.to(z.dtype).T + model.head.bias.to(z.dtype)


def assert_same_function(fast, slow, module, z, tolerance=1e-4):
    """Outputs, and the gradients of the input and of every parameter, each relative to its largest element."""
    z = z.clone().requires_grad_()
    names, leaves = zip(("input", z), *module.named_parameters(), strict=True)
    got, expected = fast(z), slow(z.to(torch.complex128 if z.is_complex() else torch.float64))
    direction = torch.randn_like(got)
    got_gradients = torch.autograd.grad(got, leaves, direction)
    gradients = torch.autograd.grad(expected, leaves, direction.to(expected.dtype))
    largest = max(gradient.abs().max() for gradient in gradients)
    for name, ours, truth in zip(["output", *names], [got, *got_gradients], [expected, *gradients], strict=True):
        # A bias in front of a batch norm has no gradient at all, only rounding.
        scale = truth.abs().max() if truth.abs().max() > 1e-9 * largest else largest
        assert (ours - truth).abs().max() <= tolerance * scale, name
