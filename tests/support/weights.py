"""A weight set, as any HTTP program would use it."""

import numpy as np
from safetensors.numpy import load, save

from tests.support.api import expect


def filled(shapes, value):
    return {name: np.full(shape, value, np.float32) for name, shape in shapes.items()}


def levels(tensors):
    """Each of these constant tensors as its one value."""
    return {name: np.unique(tensor).item() for name, tensor in tensors.items()}


class Weights:
    def __init__(self, client, name="fleet"):
        self.client, self.name, self.url = client, name, f"/v1/weights/{name}"

    def put(self, tensors, status=201, **params):
        return expect(self.client.put(self.url, content=save(tensors), params=params), status)

    def patch(self, tensors, status=200, **params):
        return expect(self.client.patch(self.url, content=save(tensors), params=params), status)

    def describe(self):
        return expect(self.client.get(self.url))

    def get(self, **params):
        return self.client.get(f"{self.url}/tensors", params=params)

    def tensors(self, **params):
        response = self.get(**params)
        assert response.status_code == 200, response.text
        return load(response.content)

    def policy(self, status=200, **policy):
        return expect(self.client.put(f"{self.url}/policy", json=policy), status)

    def update(self, tensors, client="a", samples=1, version=1, status=200, headers=None):
        params = {"client": client, "samples": samples, "version": version}
        response = self.client.post(
            f"{self.url}/updates", content=save(tensors), params=params, headers=headers
        )
        return expect(response, status)
