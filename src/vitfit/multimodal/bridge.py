"""A frozen language model that reads images through a projector, and the projector's training.

The model and its tokenizer come from transformers, which `pip install vitfit[language]` adds.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from vitfit.errors import InputError
from vitfit.multimodal.placeholders import IGNORED, place_images
from vitfit.multimodal.projector import Projector
from vitfit.runtime import Device, Floats
from vitfit.training.loop import Objective, Plan, Run, run_loop
from vitfit.training.sampling import Batch

PLACEHOLDER = "<image>"
# No tokenizer has this id, so the vocabulary stays as it is and a caption's text stays text.
_PLACEHOLDER_ID = -1

Vectors = Tensor | Floats
"""N x D, from the frozen encoder: one image's part of what `vitfit.embed` writes."""
Example = Vectors | Sequence[Vectors]
"""An image, or a list of them for a prompt with several placeholders."""


class Bridge(torch.nn.Module):
    def __init__(
        self, projector: Projector, language_model: Any, tokenizer: Any, prompt: str = PLACEHOLDER
    ) -> None:
        """`prompt` stands before every caption, with "<image>" wherever an image goes."""
        super().__init__()
        if PLACEHOLDER not in prompt:
            raise InputError(f"the prompt {prompt!r} has no place for an image: add {PLACEHOLDER}")
        self.projector, self.language_model, self.tokenizer = projector, language_model, tokenizer
        language_model.eval()
        first, *rest = prompt.split(PLACEHOLDER)
        # A chat template writes its own opening token.
        opened = tokenizer.bos_token and first.startswith(tokenizer.bos_token)
        self._prompt: list[int] = tokenizer.encode(first, add_special_tokens=not opened)
        for text in rest:
            self._prompt += [_PLACEHOLDER_ID, *tokenizer.encode(text, add_special_tokens=False)]

    def loss(self, images: Sequence[Example], captions: Sequence[str]) -> Tensor:
        """The mean over captions of each one's cross-entropy a token."""
        answers = [
            [
                *self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True),
                self.tokenizer.eos_token_id,
            ]
            for text in captions
        ]
        inputs = self._inputs(images, answers)
        # Padded on the left, every caption lies at the end, and only there are logits needed.
        longest = max(map(len, answers))
        labels = inputs.pop("labels")[:, -longest:]
        # Indices, not a count: given a sliced view, torch copies the output layer for every row.
        kept = torch.arange(-longest - 1, 0, device=labels.device)
        output = self.language_model(**inputs, logits_to_keep=kept, use_cache=False)
        logits = output.logits[:, -longest - 1 : -1].float()
        losses = functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
        # Weighing captions, not tokens, equally makes the loss the same on any number of processes.
        return (losses.view_as(labels).sum(dim=1) / (labels != IGNORED).sum(dim=1)).mean()

    @torch.no_grad()
    def caption(
        self, images: Sequence[Example], *, max_tokens: int = 32, batch_size: int = 16
    ) -> list[str]:
        """What the model says after the prompt for each example, taking the likeliest tokens."""
        captions, end = [], self.tokenizer.eos_token_id
        for start in range(0, len(images), batch_size):
            batch = images[start : start + batch_size]
            inputs = self._inputs(batch, [[] for _ in batch])
            del inputs["labels"]
            tokens = self.language_model.generate(
                **inputs,
                max_new_tokens=max_tokens,
                do_sample=False,
                eos_token_id=end,
                pad_token_id=end,
            )
            captions += self.tokenizer.batch_decode(tokens, skip_special_tokens=True)
        return [text.strip() for text in captions]

    def _inputs(self, examples: Sequence[Example], answers: list[list[int]]) -> dict[str, Tensor]:
        wanted, weight = self._prompt.count(_PLACEHOLDER_ID), self.projector.first.weight
        images = []
        for example in examples:
            given = example if isinstance(example, Sequence) else [example]
            if len(given) != wanted:
                raise InputError(f"an example has {len(given)} image(s), and the prompt {wanted}")
            images += [self.projector(torch.as_tensor(image).to(weight)) for image in given]
        rows = [torch.tensor(self._prompt + answer) for answer in answers]
        input_ids = pad_sequence(rows, batch_first=True, padding_value=IGNORED)
        labels = input_ids.clone()
        labels[:, : len(self._prompt)] = IGNORED
        return place_images(
            self.language_model,
            input_ids,
            images,
            placeholder_id=_PLACEHOLDER_ID,
            attention_mask=input_ids != IGNORED,
            labels=labels,
        )


class _Captioning(Objective):
    def __init__(
        self, bridge: Bridge, images: Sequence[Example], captions: Sequence[str], rate: float
    ) -> None:
        super().__init__()
        self.bridge, self._images, self._captions, self._rate = bridge, images, captions, rate

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": self.bridge.projector.parameters(), "lr": self._rate}]

    def forward(self, batch: Batch) -> Tensor:
        return self.bridge.loss(
            [self._images[index] for index in batch.indices],
            [self._captions[index] for index in batch.indices],
        )


def train_projector(
    bridge: Bridge,
    images: Sequence[Example],
    captions: Sequence[str],
    *,
    steps: int,
    batch_size: int = 16,
    learning_rate: float = 2e-3,
    seed: int = 0,
    device: Device = "auto",
) -> Run:
    """Train `bridge.projector`, and nothing else, in place on pairs of image and caption."""
    if not 0 < len(images) == len(captions):
        raise InputError(f"{len(images)} images and {len(captions)} captions: give them in pairs")
    if min(steps, batch_size) < 1:
        raise InputError("steps and batch_size must be at least 1")
    plan = Plan(examples=len(images), batch_size=batch_size, steps=steps, seed=seed)
    objective = _Captioning(bridge, images, captions, learning_rate)
    home = bridge.language_model.device
    run = run_loop(objective, plan, description="Training the projector", device=device)
    bridge.to(home)
    return run
