"""The language models `llama`, `qwen2` and `qwen3`. Between layers, each token is a row."""

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from jobs.spec.networks.decoder import EMBEDDING, FINAL_NORM, HEAD, DecoderConfig
from jobs.training.models.layers.base import Masks
from jobs.training.models.layers.spreading import Softmax, Spread, SwapMiddleAxes
from jobs.training.models.networks.parts import Parts
from jobs.training.models.networks.rotary import rotation
from jobs.training.runtime.group import Array

Rotation = tuple[Tensor, Tensor]
Places = tuple[Rotation, Rotation, Tensor]
"""The rotation of the queries and of the keys, and what hides the future, for all rows."""
Memory = tuple[Tensor, ...]
"""A block's keys and values of earlier tokens, each [rows, heads, tokens, head_dim]; or none."""

HIDDEN = -1e30


def places(config: DecoderConfig, positions: range) -> tuple[Array, Array, Array]:
    """The rotation of these positions, and what hides each one's future from it. Each is
    [1, positions, 1, n], to be spread over the rows and the heads."""
    is_future = np.arange(positions.stop) > np.array(positions)[:, None]
    cos, sin = rotation(config, positions)
    hiding = is_future * np.float32(HIDDEN)
    return cos[None, :, None], sin[None, :, None], hiding[None, :, None]


class Attention(nn.Cell):
    def __init__(self, config: DecoderConfig, parts: Parts, prefix: str) -> None:
        super().__init__(auto_prefix=False)
        self.queries, self.keys, self.values, self.output = (
            parts.layer(f"{prefix}{name}_proj") for name in "qkvo"
        )
        self.query_norm, self.key_norm = (parts.stack(f"{prefix}{name}_norm") for name in "qk")
        self.heads, self.key_heads = config.num_attention_heads, config.num_key_value_heads
        self.size, self.scale = config.head_dim, config.head_dim**-0.5
        self.compare, self.mix = ops.BatchMatMul(transpose_b=True), ops.BatchMatMul()
        self.softmax, self.halves = Softmax(), ops.Split(3, 2)
        self.heads_first, self.tokens_first = SwapMiddleAxes(2), SwapMiddleAxes(1)

    def construct(
        self, x: Tensor, where: Places, earlier: Memory, masks: Masks
    ) -> tuple[Tensor, Memory]:
        of_queries, of_keys, hiding = where
        length, seen = hiding.shape[1], hiding.shape[3]
        queries = self.query_norm(self.queries(x, masks), masks)
        keys = self.key_norm(self.keys(x, masks), masks)
        queries = self.rotated(self.by_head(queries, self.heads, length), of_queries) * self.scale
        keys = self.rotated(self.by_head(keys, self.key_heads, length), of_keys)
        values = self.by_head(self.values(x, masks), self.key_heads, length)
        # The query heads that share a key head lie one below the other, so no key is copied.
        queries, keys, values = self.stacked(queries), self.stacked(keys), self.stacked(values)
        if earlier:
            keys, values = ops.concat((earlier[0], keys), 2), ops.concat((earlier[1], values), 2)

        scores = ops.cast(self.compare(queries, keys), ms.float32)
        scores = ops.reshape(scores, (-1, length, self.heads // self.key_heads, seen)) + hiding
        weights = ops.cast(self.softmax(ops.reshape(scores, (-1, seen))), x.dtype)
        mixed = self.mix(ops.reshape(weights, queries.shape[:3] + (seen,)), values)
        mixed = self.tokens_first(ops.reshape(mixed, queries.shape[:2] + (length, -1)))
        return self.output(mixed, masks), (keys, values)

    def by_head(self, x: Tensor, heads: int, length: int) -> Tensor:
        return ops.reshape(x, (-1, length, heads, self.size))

    def rotated(self, x: Tensor, rotation: Rotation) -> Tensor:
        (first, second), (cos, sin) = self.halves(x), rotation
        return ops.cast(x * cos + ops.concat((second, first), 3) * sin, x.dtype)

    def stacked(self, x: Tensor) -> Tensor:
        """[rows, key heads, tokens × the heads of each, head_dim]"""
        x = self.heads_first(ops.reshape(x, x.shape[:2] + (self.key_heads, -1)))
        return ops.reshape(x, x.shape[:2] + (-1, self.size))


class Block(nn.Cell):
    """The sum that runs through the blocks stays in float32: in places it outgrows float16."""

    def __init__(self, config: DecoderConfig, parts: Parts, prefix: str) -> None:
        super().__init__(auto_prefix=False)
        self.first_norm = parts.layer(f"{prefix}input_layernorm")
        self.attention = Attention(config, parts, f"{prefix}self_attn.")
        self.second_norm = parts.layer(f"{prefix}post_attention_layernorm")
        self.gate, self.up, self.down = (
            parts.layer(f"{prefix}mlp.{name}_proj") for name in ("gate", "up", "down")
        )

    def construct(self, x: Tensor, where: Places, masks: Masks) -> Tensor:
        return self.after(x, where, (), masks)[0]

    def after(
        self, x: Tensor, where: Places, earlier: Memory, masks: Masks
    ) -> tuple[Tensor, Memory]:
        attended, memory = self.attention(self.first_norm(x, masks), where, earlier, masks)
        x = x + ops.cast(attended, ms.float32)
        inner = self.second_norm(x, masks)
        inner = ops.silu(self.gate(inner, masks)) * self.up(inner, masks)
        return x + ops.cast(self.down(inner, masks), ms.float32), memory


class DecoderCell(nn.Cell):
    """Gives logits only for the positions that are asked for, since they are its largest tensor."""

    def __init__(self, config: DecoderConfig, parts: Parts, *, recompute: bool) -> None:
        super().__init__(auto_prefix=False)
        self.length = parts.plans[EMBEDDING].repeats
        self.cos, self.sin, self.hiding = map(Tensor, places(config, range(self.length)))
        self.heads, self.key_heads = config.num_attention_heads, config.num_key_value_heads
        self.spread = Spread()
        self.embedding = parts.layer(EMBEDDING)
        self.blocks = nn.CellList(
            [Block(config, parts, f"model.layers.{n}.") for n in range(config.num_hidden_layers)],
            auto_prefix=False,
        )
        for block in self.blocks if recompute else ():
            block.recompute()
        self.norm, self.is_tied = parts.layer(FINAL_NORM), config.tie_word_embeddings
        self.head = ops.MatMul(transpose_b=True) if self.is_tied else parts.layer(HEAD)
        self.output_shape = (-1, *parts.output_shape)

    def construct(self, inputs: tuple[Tensor, ...], masks: Masks) -> Tensor:
        tokens, positions = inputs
        x = self.embedded(tokens)
        where = self.for_rows(tokens.shape[0], self.cos, self.sin, self.hiding)
        for block in self.blocks:
            x = block(x, where, masks)
        starts = ops.arange(0, x.shape[0], self.length, dtype=ms.int32).reshape(-1, 1)
        chosen = ops.gather(x, (positions + starts).reshape(-1), 0)
        return self.logits(chosen, masks).reshape(self.output_shape)

    def for_rows(self, rows: int, cos: Tensor, sin: Tensor, hiding: Tensor) -> Places:
        """Once for all blocks."""
        queries, keys = (rows, 1, self.heads, 1), (rows, 1, self.key_heads, 1)
        return (
            (self.spread(cos, queries), self.spread(sin, queries)),
            (self.spread(cos, keys), self.spread(sin, keys)),
            self.spread(hiding, (rows * self.key_heads, 1, self.heads // self.key_heads, 1)),
        )

    def embedded(self, tokens: Tensor) -> Tensor:
        return ops.cast(self.embedding(tokens, ()), ms.float32)

    def logits(self, x: Tensor, masks: Masks) -> Tensor:
        x = self.norm(x, masks)
        if self.is_tied:
            return ops.cast(self.head(x, ops.cast(self.embedding.weight, x.dtype)), ms.float32)
        return ops.cast(self.head(x, masks), ms.float32)
