"""Real checkpoints against their own library, and each export against the bundle.

    python benchmarks/parity.py [HUB_ID ...]

Prints the largest absolute difference in logits, or in a backbone's embedding, at the model's own
size and on a rectangle. The default models take about two minutes.
"""

import argparse
import tempfile
from pathlib import Path

import timm
import torch
import transformers as hf

import vitfit
from vitfit.runtimes.onnx.session import open_session
from vitfit.runtimes.reference_output import reference_batch

MODELS = [
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "timm/resnet18.a1_in1k",
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
    "facebook/vit-mae-base",
    "microsoft/swin-tiny-patch4-window7-224",
]


def run_timm(source, batch):
    model = timm.create_model(source, pretrained=True).eval()
    if hasattr(model, "patch_embed"):
        model.set_input_size(img_size=tuple(batch.shape[2:]))
    return model(batch)


def run_transformers(source, batch, classifier, **options):
    kind = hf.AutoConfig.from_pretrained(source).model_type
    auto = hf.AutoModelForImageClassification if classifier else hf.AutoModel
    model = auto.from_pretrained(source, **({"mask_ratio": 0.0} if kind == "vit_mae" else {}))
    outputs = model(batch, **({} if kind.startswith("dinov") else options))
    return outputs.logits if classifier else outputs.last_hidden_state[:, 0]


def batch_for(model):
    noise = torch.randn(1, 3, *model.contract.size, generator=torch.Generator().manual_seed(0))
    return torch.cat([torch.from_numpy(reference_batch(model.contract)), noise])


def row(name, folder):
    library = "timm" if name.startswith("timm/") else "transformers"
    source = vitfit.load(name)
    size = (336, 224) if source.contract.patch == (14, 14) else (320, 256)
    vitfit.transfer(name, folder / "bundle", size=size, method=library)
    resized, classifier = vitfit.load(folder / "bundle"), source.head != "none"
    gaps = []
    for model in (source, resized):
        batch = batch_for(model)
        expected = model.module(batch)
        if library == "timm":
            gaps.append(run_timm(f"hf-hub:{name}", batch) - expected)
        else:
            theirs = run_transformers(name, batch, classifier, interpolate_pos_encoding=True)
            gaps.append(theirs - expected)

    def run_onnx(path):
        output = "logits" if classifier else "embedding"
        return torch.tensor(
            open_session(path / "model.onnx").run([output], {"pixels": batch.numpy()})[0]
        )

    runners = {
        "timm": lambda path: run_timm(f"local-dir:{path}", batch),
        "transformers": lambda path: run_transformers(path, batch, classifier),
        "onnx": run_onnx,
    }
    for target, run in runners.items():
        try:
            gaps.append(
                run(vitfit.export(folder / "bundle", folder / target, to=target).path) - expected
            )
        except vitfit.InputError:
            gaps.append(None)
    cells = ["refused" if gap is None else f"{gap.abs().max():.0e}" for gap in gaps]
    print("|", " | ".join([name, *cells]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=MODELS)
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    names = parser.parse_args().models
    print("| model | own size | rectangle | to timm | to transformers | to ONNX |")
    print("|---" * 6 + "|")
    for name in names:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            row(name, Path(folder))


if __name__ == "__main__":
    main()
