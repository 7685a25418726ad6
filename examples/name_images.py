"""Teach a small language model to name images, by training only a projector between two models.

    pip install '.[language]'
    python examples/name_images.py DATA

DATA is a folder of class folders, or a CSV with path and label columns. A quarter of each class is
held out. The score is given twice: with each held-out image, and with the images shuffled, which is
what the language model gets right without seeing. It takes a few minutes on a CPU.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from sklearn.model_selection import StratifiedGroupKFold
from timm.data import ImageNetInfo
from transformers import AutoModelForCausalLM, AutoTokenizer

import vitfit
from vitfit.cli.output import print_line, showing_progress
from vitfit.data.dataset import read_dataset
from vitfit.models.devices import torch_device
from vitfit.models.hub import HubFolder
from vitfit.multimodal.bridge import Bridge, train_projector
from vitfit.multimodal.projector import Projector
from vitfit.multimodal.vector_file import StoredVectors
from vitfit.staging import check_destination
from vitfit.training.speed import uses_bfloat16

VISION = "facebook/dinov2-small"
LANGUAGE = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "<image> is a"
FOLDS = 4


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--group", help="the column that names each physical object")
    parser.add_argument("--imagenet", action="store_true", help="labels are ImageNet-1k indices")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", "-o", type=Path, default=Path("projector.safetensors"))
    given = parser.parse_args()
    try:
        with showing_progress():
            run(given)
    except vitfit.InputError as error:
        parser.exit(2, f"error: {error}\n")


def run(given):
    check_destination(given.output, overwrite=False)
    data = read_dataset(given.data, group=given.group)
    counts = Counter(data.labels)
    data = data.subset([at for at, label in enumerate(data.labels) if counts[label] >= FOLDS])
    if len(set(data.labels)) < 2:
        raise vitfit.InputError(f"{given.data} needs two classes of {FOLDS} images or more")
    names = list(data.labels)
    if given.imagenet:
        imagenet = ImageNetInfo()
        names = [imagenet.index_to_description(int(label)).split(",")[0] for label in names]
    folds = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=given.seed)
    train, test = next(folds.split(names, names, data.groups))

    # The encoder is frozen, so it runs once: 16 x 16 patches an image, pooled to four vectors.
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "vectors.npz"
        embedded = vitfit.embed(VISION, data.paths, file, size=224, pool=8)
        if embedded.errors:
            raise vitfit.InputError("\n".join(embedded.errors))
        vectors = StoredVectors(file)

    dtype = torch.bfloat16 if uses_bfloat16(torch_device("auto")) else torch.float32
    # Unless told not to, transformers asks the Hub about a model that it has cached.
    cached = HubFolder(LANGUAGE).cached("model.safetensors") is not None
    tokenizer = AutoTokenizer.from_pretrained(LANGUAGE, local_files_only=cached)
    language_model = AutoModelForCausalLM.from_pretrained(
        LANGUAGE, dtype=dtype, local_files_only=cached
    )
    projector = Projector(embedded.width, language_model.config.hidden_size, seed=given.seed)
    training = train_projector(
        Bridge(projector, language_model, tokenizer, PROMPT),
        [vectors[at] for at in train],
        [f" {names[at]}" for at in train],
        steps=given.steps,
        seed=given.seed,
    )
    projector.save(given.output)

    bridge = Bridge(Projector.load(given.output), language_model, tokenizer, PROMPT)
    print(f"{len(set(names))} classes, {len(train)} images to train on, {len(test)} held out")
    print(f"loss: {training.losses[0]:.2f} at first, {np.mean(training.losses[-10:]):.2f} at last")
    shuffled = np.random.default_rng(given.seed).permutation(test)
    for title, shown in (("own images", test), ("shuffled images", shuffled)):
        said = bridge.caption([vectors[at] for at in shown], max_tokens=12)
        right = sum(text == names[at] for text, at in zip(said, test, strict=True))
        print(f"{title}: {right} of {len(test)} named exactly ({right / len(test):.0%})")
        for text, at in zip(said[:3], test, strict=False):
            print_line(f"    {names[at]}: {text!r}")


if __name__ == "__main__":
    main()
