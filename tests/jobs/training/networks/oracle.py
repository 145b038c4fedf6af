"""The named networks and SI-SNR in float64 NumPy, by plain loops and with no padded row in sight.

Each network takes the weights by name and the inputs, and returns the outputs.
"""

import itertools

import numpy as np
from scipy.special import expit, log_softmax, softmax


def relu(x):
    return np.maximum(x, 0)


def dense(w, name, x):
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def prelu(w, name, x):
    return np.where(x > 0, x, w[f"{name}.weight"] * x)


def conv(w, name, x, stride=1, padding=0):
    weight = w[f"{name}.weight"]
    x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[2:], axis=(2, 3))
    y = np.einsum("nchwij,ocij->nohw", windows[:, :, ::stride, ::stride], weight)
    return y + w.get(f"{name}.bias", np.zeros(1))[:, None, None]


def deconv(w, name, x, stride, padding):
    weight, (rows, _, height, width) = w[f"{name}.weight"], x.shape
    k = weight.shape[-1]
    y = np.zeros((rows, weight.shape[1], (height - 1) * stride + k, (width - 1) * stride + k))
    for i, j in np.ndindex(height, width):
        stamp = np.einsum("nc,coij->noij", x[:, :, i, j], weight)
        y[:, :, i * stride : i * stride + k, j * stride : j * stride + k] += stamp
    return y[:, :, padding:-padding, padding:-padding] + w[f"{name}.bias"][:, None, None]


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def mlp(w, x):
    hidden = np.tanh(dense(w, "fc2", np.tanh(dense(w, "fc1", x.reshape(len(x), -1)))))
    return dense(w, "head", hidden).reshape(-1, 3, 2)


def lenet(w, x):
    x = x[:, None]
    for name in ("conv1", "conv2"):
        x = relu(conv(w, name, x))
        x = np.max([x[:, :, i::2, j::2] for i in (0, 1) for j in (0, 1)], axis=0)
    return dense(w, "fc3", relu(dense(w, "fc2", relu(dense(w, "fc1", x.reshape(len(x), -1))))))


def resnet(w, x):
    def normalized(prefix, number, x, stride, padding=1):
        y = standardized(conv(w, f"{prefix}conv{number}", x, stride, padding), (0, 2, 3))
        scale, shift = (w[f"{prefix}bn{number}.{part}"] for part in ("weight", "bias"))
        return y * scale[:, None, None] + shift[:, None, None]

    x = relu(normalized("", 1, x, 1))
    x = relu(x + normalized("layer1.0.", 2, relu(normalized("layer1.0.", 1, x, 1)), 1))
    branch = normalized("layer2.0.", 2, relu(normalized("layer2.0.", 1, x, 2)), 1)
    x = relu(branch + normalized("layer2.0.shortcut.", 1, x, 2, padding=0))
    return dense(w, "fc", x.mean((2, 3)))


def transformer(w, tokens, depth=2, heads=2):
    def norm(name, x):
        return standardized(x, -1) * w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["tokens.weight"][tokens] + w["positions.weight"]
    for block in (f"blocks.{number}" for number in range(depth)):
        projected = dense(w, f"{block}.attention.in.qkv", norm(f"{block}.attention.in.norm", x))
        queries, keys, values = np.split(projected, 3, axis=-1)
        mixed = np.zeros_like(x)
        for row, time in np.ndindex(tokens.shape):
            for head in np.split(np.arange(x.shape[-1]), heads):
                scores = keys[row, : time + 1][:, head] @ queries[row, time, head]
                shares = softmax(scores / np.sqrt(len(head)))
                mixed[row, time, head] = shares @ values[row, : time + 1][:, head]
        x = x + dense(w, f"{block}.attention.out.dense", mixed)
        hidden = relu(dense(w, f"{block}.mlp.fc1", norm(f"{block}.mlp.norm", x)))
        x = x + dense(w, f"{block}.mlp.fc2", hidden)
    return dense(w, "head.dense", norm("head.norm", x))


def trn(w, clips, combinations):
    logits = []
    for clip, scales in zip(clips, combinations, strict=True):
        features = dense(w, "features", np.tanh(conv(w, "backbone.0", clip)).reshape(len(clip), -1))
        subsets = [
            subset[subset >= 0] for subset in scales.reshape(-1, len(clip)) if subset[0] >= 0
        ]
        total = 0
        for subset in subsets:
            hidden = dense(w, f"scales.{len(subset)}.fc1", relu(features[subset].ravel()))
            total += dense(w, f"scales.{len(subset)}.fc2", relu(hidden))
        logits.append(total)
    return np.array(logits)


def dbpn(w, x, scale=2):
    def projection(name, there, back, x):
        def step(part, operator, x):
            y = operator(w, f"{name}.{part}.conv", x, scale, 2)
            return prelu(w, f"{name}.{part}.prelu", y)

        h = step("project", there, x)
        return h + step("correct", there, step("back", back, h) - x)

    x = prelu(w, "stem.prelu1", conv(w, "stem.conv1", x, padding=1))
    first = projection("up.0", deconv, conv, prelu(w, "stem.prelu2", conv(w, "stem.conv2", x)))
    second = projection("up.1", deconv, conv, projection("down.0", conv, deconv, first))
    return conv(w, "head", np.concatenate([first, second], axis=1), padding=1)


def lstm(w, name, x, suffix=""):
    """Over the first axis of [time, sequences, features]."""
    ih, hh, bias_ih, bias_hh = (
        w[f"{name}.{part}_l0{suffix}"] for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )
    h = c = np.zeros((x.shape[1], hh.shape[1]))
    outputs = []
    for step in x:
        i, f, g, o = np.split(step @ ih.T + bias_ih + h @ hh.T + bias_hh, 4, axis=-1)
        c = expit(f) * c + expit(i) * np.tanh(g)
        h = expit(o) * np.tanh(c)
        outputs.append(h)
    return np.array(outputs)


def windows(x, size):
    """Every window at a multiple of half its size that holds some of x."""
    padded = np.pad(x, [(size, size)] + [(0, 0)] * (x.ndim - 1))
    return np.array([padded[size + at :][:size] for at in range(-size // 2, len(x), size // 2)])


def overlap_add(pieces, length):
    hop = pieces.shape[1] // 2
    total = np.zeros(((len(pieces) + 1) * hop, *pieces.shape[2:]))
    for number, piece in enumerate(pieces):
        total[number * hop : (number + 2) * hop] += piece
    return total[hop : hop + length]


def svoice(w, mixture, kernel=4, chunk=4, depth=2):
    """Each layer's [speakers, samples] for one unpadded mixture."""

    def block(name, x, reverse):
        def branch(prefix):
            backwards = lstm(w, f"{prefix}.{reverse[0]}", x[::-1], reverse[1])[::-1]
            both = np.concatenate([lstm(w, f"{prefix}.lstm", x), backwards], axis=-1)
            return dense(w, f"{prefix}.dense", both)

        gated = branch(f"{name}.value") * branch(f"{name}.gate")
        return x + dense(w, f"{name}.dense", np.concatenate([gated, x], axis=-1))

    frames = relu(windows(mixture, kernel) @ w["encoder.conv.weight"][:, 0].T)
    x, estimates = windows(frames, chunk), []
    for layer in range(depth):
        x = block(f"layers.{layer}.along", x.swapaxes(0, 1), ("lstm", "_reverse")).swapaxes(0, 1)
        x = block(f"layers.{layer}.across", x, ("lstm_reverse", ""))
        merged = overlap_add(dense(w, "decoder.dense", prelu(w, "decoder.prelu", x)), len(frames))
        pooled = merged.reshape(len(frames), -1, kernel, frames.shape[1] // kernel).mean(-1)
        estimates.append([overlap_add(each, len(mixture)) for each in pooled.swapaxes(0, 1)])
    return np.array(estimates)


def si_snr(estimates, sources):
    """The mean over the speakers, in their best order."""

    def of_one(estimate, source):
        estimate, source = estimate - estimate.mean(), source - source.mean()
        t = (estimate @ source) * source / (source @ source)
        return 10 * np.log10((t @ t) / np.sum((estimate - t) ** 2))

    return max(
        np.mean(list(map(of_one, order, sources))) for order in itertools.permutations(estimates)
    )


def svoice_scores(w, arrays):
    """The SI-SNR by row and layer."""
    return np.array(
        [
            [si_snr(estimate, sources[:, :length]) for estimate in svoice(w, mixture[:length])]
            for mixture, length, sources in zip(*arrays.values(), strict=True)
        ]
    )


def cross_entropy(logits, labels):
    return -np.take_along_axis(log_softmax(logits, axis=-1), labels[..., None], -1).mean()


LOSSES = {
    "cross_entropy": cross_entropy,
    "mse": lambda output, target: np.mean((output - target) ** 2),
    "l1": lambda output, target: np.mean(np.abs(output - target)),
}
