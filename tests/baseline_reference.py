"""The four complex baselines as their papers describe them, on torch's complex64 layers.

They call none of polsweep's code. `twin_of` reads a model's weights, and nothing else of it.
"""

import torch
import torch.nn.functional as F
from torch import nn

TWINS = ("cv-cnn-se", "sdf2net", "hybrid-cvnet", "cv-msatvit")


class Weights:
    """Fills a twin's parameters from a model's, and remembers how, so that gradients can be compared too."""

    def __init__(self):
        self.links = []

    def link(self, parameter, source, convert=lambda values: values):
        parameter.data = convert(source.detach()).clone(memory_format=torch.contiguous_format)
        self.links.append((parameter, source, convert))
        return parameter

    def gradient_pairs(self):
        """The twin's gradient and the model's, in the twin's layout, for each parameter of the twin."""
        return [(parameter.grad, convert(source.grad)) for parameter, source, convert in self.links]

    def dense(self, ours):
        layer = nn.Linear(*ours.weight.shape[:2], dtype=torch.complex64)
        self.link(layer.weight, ours.weight, lambda parts: torch.complex(*parts.unbind(2)).T)
        self.link(layer.bias, ours.bias, lambda parts: torch.complex(*parts.T))
        return layer

    def conv(self, ours, is_3d, group=0, groups=1):
        outputs, *kernel, inputs, _ = ours.weight.shape
        kind, kernel = (nn.Conv3d, kernel) if is_3d else (nn.Conv2d, kernel[:2])
        layer = kind(inputs, outputs // groups, kernel, padding=[side // 2 for side in kernel], dtype=torch.complex64)

        def own(parts):
            return torch.view_as_complex(parts).chunk(groups)[group]

        self.link(layer.weight, ours.weight, lambda parts: own(parts).movedim(4, 1).reshape(layer.weight.shape))
        self.link(layer.bias, ours.bias, lambda parts: own(parts.view(-1, 2)))
        return nn.Sequential(layer, OnParts(nn.ReLU()))

    def mlp(self, ours, activation):
        steps = zip(ours.layers, ours.dropouts, strict=True)
        return nn.Sequential(*(nn.Sequential(self.dense(a), OnParts(activation), Dropout(b.p)) for a, b in steps))

    def norm(self, ours):
        norms = [nn.LayerNorm(len(part.weight), eps=1e-6) for part in ours.parts]
        for norm, part in zip(norms, ours.parts, strict=True):
            self.link(norm.weight, part.weight)
            self.link(norm.bias, part.bias)
        return OnParts(*norms)


class OnParts(nn.Module):
    def __init__(self, real, imag=None):
        super().__init__()
        self.real, self.imag = real, real if imag is None else imag

    def forward(self, z):
        return torch.complex(self.real(z.real), self.imag(z.imag))


class Dropout(nn.Dropout):
    def forward(self, z):
        return z * F.dropout(torch.ones_like(z.real), self.p) if self.training and self.p else z


class Branched(nn.Module):
    def __init__(self, ours, weights, is_3d):
        super().__init__()
        self.is_3d, self.branches = is_3d, nn.ModuleList()
        for length in (1, 2, 3):
            layers = (weights.conv(ours.levels[n], is_3d, group=length - 1 - n, groups=3 - n) for n in range(length))
            self.branches.append(nn.Sequential(*layers))
        self.gates = nn.ModuleList(
            nn.Sequential(weights.dense(squeeze), OnParts(nn.ReLU()), weights.dense(excite), OnParts(nn.Sigmoid()))
            for squeeze, excite in zip(ours.gates.squeeze, ours.gates.excite, strict=True)
        )
        self.head = nn.Sequential(weights.mlp(ours.mlp, nn.ReLU()), weights.dense(ours.head))

    def forward(self, z):
        z = z.permute(0, 2, 3, 1)[:, None] if self.is_3d else z
        maps = torch.cat([branch(z) for branch in self.branches], dim=1).flatten(2)
        for gate in self.gates:
            maps = maps * gate(maps.mean(2))[..., None]
        return self.head(maps.mT.flatten(1)).abs()


class Attention(nn.Module):
    def __init__(self, ours, weights):
        super().__init__()
        self.heads, width, _ = ours.output.shape
        self.dropout = ours.dropout.p
        self.inputs, self.output = nn.Linear(width, 3 * self.heads * width), nn.Linear(self.heads * width, width)
        weights.link(self.inputs.weight, ours.projections, lambda values: values[:, :, :-1].mT.flatten(0, 2))
        weights.link(self.inputs.bias, ours.projections, lambda values: values[:, :, -1].flatten())
        weights.link(self.output.weight, ours.output, lambda values: values.flatten(0, 1).T)
        weights.link(self.output.bias, ours.bias)

    def forward(self, x):
        query, key, value = self.inputs(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(query, key, value, dropout_p=self.dropout * self.training)
        return self.output(mixed.transpose(1, 2).flatten(2))


class EncoderLayer(nn.Module):
    def __init__(self, ours, weights):
        super().__init__()
        attention = OnParts(*(Attention(part, weights) for part in ours.attention))
        self.attention = nn.Sequential(weights.norm(ours.attention_norm), attention)
        self.mlp = nn.Sequential(weights.norm(ours.mlp_norm), weights.mlp(ours.mlp, nn.GELU()))

    def forward(self, z):
        z = z + self.attention(z)
        return z + self.mlp(z)


class CoordinateAttention(nn.Module):
    def __init__(self, ours, weights):
        super().__init__()
        self.squeeze, self.rows, self.columns = map(weights.dense, (ours.squeeze, ours.rows, ours.columns))
        self.swish, self.sigmoid = OnParts(lambda x: x * F.relu6(x + 3) / 6), OnParts(nn.Sigmoid())

    def forward(self, z):
        rows, columns = self.swish(self.squeeze(torch.cat([z.mean(3), z.mean(2)], dim=2).mT)).chunk(2, dim=1)
        return z * self.sigmoid(self.rows(rows)).mT[..., None] * self.sigmoid(self.columns(columns)).mT[:, :, None]


class Hybrid(nn.Module):
    def __init__(self, ours, weights, has_gates):
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(*(weights.conv(layer, is_3d=True) for layer in branch)) for branch in ours.branches
        )
        self.merge = weights.conv(ours.merge, is_3d=False)
        self.gates = CoordinateAttention(ours.gates, weights) if has_gates else nn.Identity()
        self.embed, self.positions = weights.dense(ours.vit.embed), weights.link(nn.Parameter(), ours.vit.positions)
        self.encoder = nn.Sequential(
            *(EncoderLayer(layer, weights) for layer in ours.vit.layers),
            weights.norm(ours.vit.norm),
            nn.Flatten(),
            Dropout(0.5),
            weights.mlp(ours.vit.mlp, nn.GELU()),
            weights.dense(ours.head),
        )

    def forward(self, z):
        volume = torch.cat([branch(z.permute(0, 2, 3, 1)[:, None]) for branch in self.branches], dim=1)
        maps = self.gates(self.merge(volume.permute(0, 4, 1, 2, 3).flatten(1, 2)))
        if missing := -maps.shape[2] % 3:
            maps = F.pad(maps, (0, missing, 0, missing))
        tokens = maps.unfold(2, 3, 3).unfold(3, 3, 3).permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)
        return self.encoder(self.embed(tokens) + self.positions).abs()


def twin_of(name, model):
    """The baseline `name` on complex64 layers, with a copy of `model`'s weights, and in its mode."""
    weights = Weights()
    kind, variant = {
        "cv-cnn-se": (Branched, False),
        "sdf2net": (Branched, True),
        "hybrid-cvnet": (Hybrid, False),
        "cv-msatvit": (Hybrid, True),
    }[name]
    twin = kind(model, weights, variant)
    twin.gradient_pairs = weights.gradient_pairs
    return twin.train(model.training)
