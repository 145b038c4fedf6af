"""Continues a prompt or a conversation, with a pretrained language model."""

from collections.abc import Callable, Sequence

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn

from jobs.channel import UseModel
from jobs.data.chats.tokenizing import ChatTokenizer
from jobs.data.stored import Array
from jobs.spec.errors import SpecError
from jobs.spec.networks.decoder import DecoderConfig
from jobs.training.export.rebuilding import plain_model
from jobs.training.inference.text import draw
from jobs.training.models.networks.decoder import HIDDEN, Memory, places
from jobs.training.runtime.calling import Sizes
from jobs.training.runtime.parameters import set_training
from jobs.training.state.checkpoints import ModelCard, read_document
from jobs.training.state.trained import TrainedWeights
from jobs.using import Generation, Prompt

# A long prompt goes in pieces, which bounds the attention weights held at once.
_PIECE = 128


class _Extend(nn.Cell):
    """Gives the logits after the last token, and each block's keys and values with these added."""

    def __init__(self, decoder: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.decoder = decoder

    def construct(
        self, tokens: Tensor, cos: Tensor, sin: Tensor, hiding: Tensor, *cache: Tensor
    ) -> tuple[Tensor, Memory]:
        x, extended = self.decoder.embedded(tokens), cache[:0]
        where = self.decoder.for_rows(1, cos, sin, hiding)
        for n in range(len(self.decoder.blocks)):
            x, memory = self.decoder.blocks[n].after(x, where, cache[2 * n : 2 * n + 2], ())
            extended = extended + memory
        return self.decoder.logits(x[-1:], ()), extended


class LanguageModel:
    def __init__(self, task: UseModel, config: DecoderConfig) -> None:
        card, weights = (
            read_document(task.model, ModelCard),
            TrainedWeights(task.spec, task.model, task.base),
        )
        assert weights.base is not None
        self._config, self._step = config, card.step
        self._tokenizer = ChatTokenizer(weights.base.files)
        self._extend = _Extend(plain_model(task.spec, card.feed, weights).cell)
        set_training(self._extend, False)
        # A tensor cannot be empty, so the cache begins with one place that is always hidden.
        heads, size = config.num_key_value_heads, config.head_dim
        self._empty = (Tensor(np.zeros((1, heads, 1, size), np.float32)),) * (
            2 * config.num_hidden_layers
        )
        # With the lengths left open, this is the only graph.
        shapes: list[Sizes] = [(1, None, 1, size), (1, None, 1, size), (1, None, 1, None)]
        shapes += [(1, heads, None, size)] * len(self._empty)
        self._extend.set_inputs(
            Tensor(shape=(None,), dtype=ms.int32),
            *(Tensor(shape=shape, dtype=ms.float32) for shape in shapes),
        )
        self._after([0], 0, self._empty)

    def generate(self, asked: Prompt, show_life: Callable[[], None]) -> Generation:
        prompt, context = self._prompt(asked), self._config.max_position_embeddings
        cache, random = self._empty, np.random.default_rng(asked.seed)
        for start in range(0, len(prompt), _PIECE):
            logits, cache = self._after(prompt[start : start + _PIECE], start, cache)
            show_life()
        tokens, most = list[int](), min(asked.max_tokens, context - len(prompt))
        while True:
            tokens.append(draw(self._chances(logits), asked.temperature, asked.top_p, random))
            if (stopped := tokens[-1] in self._tokenizer.stop_tokens) or len(tokens) == most:
                break
            logits, cache = self._after(tokens[-1:], len(prompt) + len(tokens) - 1, cache)
            show_life()
        said = tokens[:-1] if stopped else tokens
        is_full = not stopped and most < asked.max_tokens
        return Generation(
            checkpoint=self._step,
            text=self._text(said, prompt if asked.prompt else []),
            tokens=len(said),
            finish_reason="stop" if stopped else "length",
            notes=(f"the model sees at most {context:,} tokens",) if is_full else (),
        )

    def _prompt(self, asked: Prompt) -> list[int]:
        if asked.prompt is not None:
            field, tokens = "prompt", self._tokenizer.prompt(asked.prompt)
        else:
            messages = [message.model_dump() for message in asked.messages or ()]
            field, tokens = "messages", self._tokenizer.conversation(messages)
        if not 0 < len(tokens) < (context := self._config.max_position_embeddings):
            raise SpecError(
                field, f"has {len(tokens):,} tokens; this model takes 1 to {context - 1:,}"
            )
        if max(tokens) >= self._config.vocab_size:
            raise SpecError(
                field, f"has the token {max(tokens)}, which the model has no vector for"
            )
        return tokens

    def _text(self, tokens: list[int], before: list[int]) -> str:
        """Some tokenizers drop the space that a text begins with."""
        start, whole = self._tokenizer.decode(before), self._tokenizer.decode(before + tokens)
        return (
            whole.removeprefix(start) if whole.startswith(start) else self._tokenizer.decode(tokens)
        )

    def _after(self, tokens: Sequence[int], start: int, cache: Memory) -> tuple[Array, Memory]:
        cos, sin, hiding = places(self._config, range(start, start + len(tokens)))
        hiding = np.pad(hiding, ((0, 0), (0, 0), (0, 0), (1, 0)), constant_values=HIDDEN)
        arrays = np.array(tokens, np.int32), cos, sin, hiding
        logits, cache = self._extend(*map(Tensor, arrays), *cache)
        return logits.asnumpy()[0], cache

    def _chances(self, logits: Array) -> Array:
        # A vocabulary may be padded with tokens that spell nothing.
        logits = logits[: self._tokenizer.size].astype(np.float64)
        if not np.isfinite(logits).all():
            raise SpecError("checkpoint", "its output is not finite; take an earlier one")
        chances: Array = np.exp(logits - logits.max())
        return chances
