"""`--device cuda` against timm in bfloat16 under torch.compile.

    python -m benchmarks.gpu MODEL IMAGES --size 384

"Model" is from a batch in the processor's memory to logits there, and "file" adds the decoding.
"""

import argparse
import copy
import time

import numpy as np
import torch

import vitfit
from benchmarks.speed import race, timm_reader
from vitfit.adaptation.resize import resize
from vitfit.images.files import find_images
from vitfit.pipeline import Pipeline
from vitfit.runtimes.pytorch.session import TorchSession


def compiled(module, mode):
    fast = torch.compile(copy.deepcopy(module).cuda().bfloat16(), mode=mode, dynamic=False)

    @torch.inference_mode()
    def answer(batch):
        return fast(batch.cuda().bfloat16()).float().cpu().numpy()

    return answer


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("images")
    parser.add_argument("--size", required=True)
    arguments = parser.parse_args()
    model = resize(vitfit.load(arguments.model), arguments.size, method="timm")
    paths, read = find_images([arguments.images]), timm_reader(model.contract)
    session = TorchSession(model, "cuda")
    peers = {f"timm, {m}": compiled(model.module, m) for m in ("default", "reduce-overhead")}
    models = {**peers, "vitfit": lambda batch: session.run(batch.numpy())["logits"]}

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {model}\n")
    print("| batch | side | seconds to warm up | error | model, ms an image | file, ms an image |")
    print("| --- | --- | --- | --- | --- | --- |")
    for size in (1, 16):
        batch, session.batch_size = read(paths[:size]), size
        exact, starts = TorchSession(model, "cpu").run(batch.numpy())["logits"], {}
        for name, answer in models.items():
            started = time.perf_counter()
            logits = [answer(batch) for _ in range(3)][-1]
            error = np.linalg.norm(logits - exact) / np.linalg.norm(exact)
            starts[name] = f"{time.perf_counter() - started:.1f} | {error:.3f}"
        alone = {name: lambda _, f=answer, b=batch: f(b) for name, answer in models.items()}
        files = {name: lambda some, f=answer: f(read(some)) for name, answer in peers.items()}
        files["vitfit"] = lambda some: list(Pipeline(session).stream(some))
        times = [race(sides, paths, size, rounds=3, burst=15) for sides in (alone, files)]
        for name in models:
            took = " | ".join(f"{each[name]:.2f}" for each in times)
            print(f"| {size} | {name} | {starts[name]} | {took} |", flush=True)


if __name__ == "__main__":
    main()
