"""Hybrid federated training of LeNet on Fashion-MNIST, against each party training alone.

    stepcell serve --cpu-slots 4
    python examples/federated/run.py FOLDER

FOLDER holds Fashion-MNIST's four .gz files (Xiao, Rasul and Vollgraf, 2017; MIT licence). Debian's
dataset-fashion-mnist puts them in /usr/share/datasets/fashion-mnist.
"""

import argparse
import gzip
import io
import os
from pathlib import Path

import httpx
import numpy as np
import yaml
from safetensors.numpy import load

CLIENTS = 3
SERVER_IMAGES = 3000
# Each class is shared out by a draw from a Dirichlet distribution: the lower, the more skewed.
CONCENTRATION = 0.3
WEIGHTS = "/v1/weights/federated-lenet"


def read_split(folder, split):
    def read(part, header_bytes):
        content = gzip.decompress((folder / f"{split}-{part}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    return read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)


def share_out(labels):
    """Each party's rows: a random few for the server, and the rest skewed by label."""
    rng = np.random.default_rng(0)
    server, rest = np.split(rng.permutation(len(labels)), [SERVER_IMAGES])
    shards = [[] for _ in range(CLIENTS)]
    for label in np.unique(labels):
        rows = rest[labels[rest] == label]
        cuts = np.cumsum(rng.dirichlet([CONCENTRATION] * CLIENTS))[:-1] * len(rows)
        for shard, part in zip(shards, np.split(rows, cuts.astype(int)), strict=True):
            shard.extend(part)
    return {"server": server} | {f"client-{i}": np.sort(rows) for i, rows in enumerate(shards)}


def upload(http, name, images, labels):
    file = io.BytesIO()
    np.savez(file, x=images, y=labels)
    http.put(f"/v1/datasets/federated-{name}", params={"format": "npz"}, content=file.getvalue())
    print(f"{name}: images per class {np.bincount(labels, minlength=10).tolist()}")


def read_spec(party):
    role = party.partition("-")[0]
    spec = yaml.safe_load(Path(__file__).with_name(f"{role}.yaml").read_text())
    spec["name"] = spec["data"]["dataset"] = f"federated-{party}"
    return spec


def alone(party):
    """The same job, with every layer trained and nothing exchanged."""
    spec = read_spec(party)
    spec["data"]["validation"] = {"dataset": "federated-test", "every_steps": spec["stop"]["steps"]}
    return spec | {"name": f"{spec['name']}-alone", "exchange": None, "freeze": []}


def train(http, specs):
    """Submit them all at once, and return the jobs when they have succeeded."""
    jobs = [http.post("/v1/jobs", json=spec).json() for spec in specs]
    while any(job["state"] != "succeeded" for job in jobs):
        jobs = [http.get(f"/v1/jobs/{job['id']}", params={"wait": 3}).json() for job in jobs]
        for job in jobs:
            if job["state"] in ("failed", "cancelled"):
                raise SystemExit(f"{job['name']} {job['state']}: {job['reason']['message']}")
        print(", ".join(f"{job['name']} {job['step']}/{job['total_steps']}" for job in jobs))
    return jobs


def exit_if_refused(response):
    if response.is_error:
        raise SystemExit(f"{response.request.url}: {response.read().decode()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    token = os.environ.get("STEPCELL_TOKEN")
    http = httpx.Client(
        base_url=os.environ.get("STEPCELL_SERVER", "http://127.0.0.1:8000"),
        headers={"Authorization": f"Bearer {token}"} if token else {},
        event_hooks={"response": [exit_if_refused]},
        timeout=300,
    )

    images, labels = read_split(folder, "train")
    parties = share_out(labels)
    for party, rows in parties.items():
        upload(http, party, images[rows], labels[rows])
    upload(http, "test", *read_split(folder, "t10k"))

    # A job of one step is the easiest way to a first version with the right names and shapes.
    (first,) = train(http, [read_spec("client-0") | {"exchange": None, "stop": {"steps": 1}}])
    http.put(WEIGHTS, content=http.get(f"/v1/jobs/{first['id']}/model").content)
    http.put(f"{WEIGHTS}/policy", json={"participants": CLIENTS, "hybrid": True})
    server, *_ = train(http, [read_spec(party) for party in parties])

    # The server's last validation was of the shared model: its convolutions were the last mean.
    shared = load(http.get(f"{WEIGHTS}/tensors").content)
    validated = load(http.get(f"/v1/jobs/{server['id']}/model").content)
    assert all(np.array_equal(tensor, validated[name]) for name, tensor in shared.items())

    loners = train(http, [alone(party) for party in parties])
    print("\nAccuracy on the 10,000 test images")
    for name, job in [("shared model", server), *((job["name"], job) for job in loners)]:
        print(f"  {name:26} {job['latest']['val_accuracy']:.2%}")


if __name__ == "__main__":
    main()
