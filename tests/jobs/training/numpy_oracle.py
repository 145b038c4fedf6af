"""A dense-tanh-dense regression in float64 NumPy, with each rule written as its paper gives it."""

import numpy as np

from tests.jobs.training.golden.cases import BATCH, arrays, case, dense, initial_weights, layers

DATA = arrays("number")
WEIGHTS = initial_weights({"0.weight": (7, 6), "0.bias": (7,), "2.weight": (1, 7), "2.bias": (1,)})


def regression(*, shard=False, **spec):
    network = layers(dense(7, shard=shard), "tanh", dense(1))
    return (
        case(network=network, loss={"type": "mse"}, optimizer={"type": "sgd", "lr": 0.05})[1] | spec
    )


def loss_and_gradients(weights, x, y):
    hidden = np.tanh(x @ weights["0.weight"].T + weights["0.bias"])
    error = hidden @ weights["2.weight"].T + weights["2.bias"] - y[:, None]
    outer = 2 * error / len(x)
    inner = outer @ weights["2.weight"] * (1 - hidden**2)
    gradients = [inner.T @ x, inner.sum(0), outer.T @ hidden, outer.sum(0)]
    return np.mean(error**2), dict(zip(weights, gradients, strict=True))


def global_norm(gradients):
    return np.sqrt(sum(np.sum(gradient**2) for gradient in gradients.values()))


def unit_norms(tensor):
    return np.linalg.norm(tensor, axis=-1, keepdims=True)


def clipped(rule, gradients, weights, norms_seen):
    match rule["type"]:
        case "none":
            return gradients
        case "global_norm" | "percentile":
            norm = global_norm(gradients)
            limit = rule.get("max_norm") or np.percentile([*norms_seen, norm], rule["percentile"])
            return {name: g * limit / max(norm, limit) for name, g in gradients.items()}
        case "tensor_norm":
            return {
                name: g * min(1, rule["max_norm"] / np.linalg.norm(g))
                for name, g in gradients.items()
            }
        case "adaptive":
            limits = {
                name: rule["ratio"] * np.maximum(unit_norms(w), 1e-3) for name, w in weights.items()
            }
            return {
                name: g * np.minimum(1, limits[name] / unit_norms(g))
                for name, g in gradients.items()
            }


def direction(optimizer, weight, gradient, moments, t):
    if optimizer["type"] == "sgd":
        return gradient
    moments[0] = 0.9 * moments[0] + 0.1 * gradient
    moments[1] = 0.999 * moments[1] + 0.001 * gradient**2
    decay = optimizer["weight_decay"] * weight
    if optimizer["type"] == "adamw":
        assert not optimizer["bias_correction"]
        return moments[0] / (np.sqrt(moments[1]) + 1e-8) + decay
    update = moments[0] / (1 - 0.9**t) / (np.sqrt(moments[1] / (1 - 0.999**t)) + 1e-6) + decay
    return update * np.linalg.norm(weight) / np.linalg.norm(update)


def train(spec, devices=1, data=DATA):
    """Curves and final weights."""
    weights = {name: weight.astype(np.float64) for name, weight in WEIGHTS.items()}
    moments = {name: [0, 0] for name in weights}
    rule, optimizer = spec.get("clip", {"type": "none"}), spec["optimizer"]
    clips_first = rule.get("when") == "before_reduce"
    averages = spec.get("parallel", {}).get("gradients_mean", True)
    x, y = data["x"].astype(np.float64), data["y"].astype(np.float64)
    batches = np.split(np.arange(len(x)), range(BATCH, len(x), BATCH))
    curves = {"loss": [], "grad_norm": []}
    for t in range(1, spec["stop"]["steps"] + 1):
        rows = batches[(t - 1) % len(batches)]
        total, device_norms = dict.fromkeys(weights, 0), []
        for part in filter(len, np.array_split(rows, devices)):
            own = loss_and_gradients(weights, x[part], y[part])[1]
            own = {name: gradient * spec.get("sens", 1) for name, gradient in own.items()}
            device_norms.append(global_norm(own))
            if clips_first:
                own = clipped(rule, own, weights, curves["grad_norm"])
            share = len(part) / len(rows) if averages else 1
            total = {name: total[name] + share * own[name] for name in weights}
        norm = max(device_norms) if clips_first else global_norm(total)
        if not clips_first:
            total = clipped(rule, total, weights, curves["grad_norm"])
        curves["loss"].append(loss_and_gradients(weights, x[rows], y[rows])[0])
        curves["grad_norm"].append(norm)
        for name, weight in weights.items():
            weights[name] = weight - optimizer["lr"] * direction(
                optimizer, weight, total[name], moments[name], t
            )
    return curves, weights


def assert_matches(result, spec, devices=1, data=DATA):
    curves, weights = train(spec, devices, data)
    for metric, curve in curves.items():
        np.testing.assert_allclose(result[metric], curve, rtol=1e-4, err_msg=metric)
    for name, weight in weights.items():
        np.testing.assert_allclose(
            result.weights()[name], weight, atol=1e-5, rtol=1e-4, err_msg=name
        )
