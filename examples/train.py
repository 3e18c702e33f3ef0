"""Trains a small classifier of handwritten digits, on the GPU if there is one. Stop it at any time and run it again:
it goes on from its last checkpoint, and ends with the weights of an unbroken run.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak, from the
UCI Machine Learning Repository (CC BY 4.0).
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors import safe_open

import arraykit as ak
from arraykit import fn, types
from arraykit.device import Array, cuda_available
from arraykit.variables import VarStore, WithCpuCopy

SIDE, HIDDEN, CLASSES = 8, 64, 10
BATCH_SIZE, STEPS_BETWEEN_CHECKPOINTS = 32, 20


def write_digits(folder: Path) -> None:
    """As PNG files in a folder for each class, every fifth held out. The folder appears whole or not at all."""
    from sklearn.datasets import load_digits

    digits, partial = load_digits(), folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    for index, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        file = partial / ("train" if index % 5 else "test") / str(label) / f"{index}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 255 / 16).astype(np.uint8)).save(file)
    partial.rename(folder)


@ak.pipeline_def(seed=0)
def digits(root: Path, training: bool):
    files, _ = fn.readers.file(file_root=root, random_shuffle=training)
    x = fn.resize(fn.decoders.image(files, output_type=types.GRAY), resize_width=32, resize_height=32)
    if training:
        x = fn.cache(x)  # the steps so far run once for each file; those below are drawn anew in each epoch
        x = fn.random_resized_crop(x, size=(SIDE, SIDE), random_area=(0.8, 1.0), random_aspect_ratio=(0.9, 1.1))
    else:
        x = fn.resize(x, resize_width=SIDE, resize_height=SIDE)
    return fn.crop_mirror_normalize(x, crop=(SIDE, SIDE), mirror=0, mean=[80], std=[80], output_dtype=types.FLOAT)


def product(a: Array, b: Array) -> Array:
    """``a @ b``, without BLAS, whose order of summing may change with the number of its threads."""
    return (a[:, :, None] * b).sum(1)


class Classifier:
    """Two layers. The same code runs on CuPy arrays, and on the NumPy ones of a CPU clone."""

    def __init__(self, store: VarStore) -> None:
        hidden, output = store.root() / "hidden", store.root() / "output"
        self.parameters = [
            hidden.kaiming_uniform("weight", [HIDDEN, SIDE * SIDE]), hidden.zeros("bias", [HIDDEN]),
            output.kaiming_uniform("weight", [CLASSES, HIDDEN]), output.zeros("bias", [CLASSES]),
        ]  # fmt: skip

    def layers(self, images: Array) -> tuple[Array, Array, Array]:
        w1, b1, w2, b2 = (parameter.array for parameter in self.parameters)
        x = images.reshape(len(images), -1)
        hidden = np.maximum(product(x, w1.T) + b1, 0)
        return x, hidden, product(hidden, w2.T) + b2

    def gradients(self, images: Array, labels: Array) -> list[Array]:
        """Of the mean cross-entropy, for each parameter."""
        x, hidden, scores = self.layers(images)
        odds = np.exp(scores - scores.max(1, keepdims=True))
        truth = labels[:, None] == np.arange(CLASSES, like=labels)
        d_scores = (odds / odds.sum(1, keepdims=True) - truth) / len(x)
        d_hidden = product(d_scores, self.parameters[2].array) * (hidden > 0)
        return [product(d_hidden.T, x), d_hidden.sum(0), product(d_scores.T, hidden), d_scores.sum(0)]

    def classify(self, image: Array) -> int:
        return int(self.layers(image[None])[2].argmax())


class Momentum:
    """Its state is in the store too, so that one file has everything."""

    def __init__(self, store: VarStore, model: Classifier) -> None:
        path = store.root() / "velocity"
        self.pairs = [(p, path.zeros_no_train(index, p.shape)) for index, p in enumerate(model.parameters)]

    def step(self, gradients: list[Array], rate: float) -> None:
        for (parameter, velocity), gradient in zip(self.pairs, gradients, strict=True):
            velocity.assign(0.9 * velocity.array + gradient)
            parameter.assign(parameter.array - rate * velocity.array)  # which the CPU copy notices


def main(out: Path, epochs: int) -> None:
    pool = ak.install(limit="80%") if cuda_available() else ak.default_pool("cpu")  # on a GPU, CuPy's allocator
    store = VarStore(seed=0)
    model = Classifier(store)
    optimizer, actor = Momentum(store, model), WithCpuCopy(model)
    print(f"device: {store.device()}")

    data, checkpoint = out / "digits", out / "checkpoint.safetensors"
    if not data.exists():
        write_digits(data)
    on_cpu = store.device() == "cpu"
    train = digits(data / "train", True, batch_size=BATCH_SIZE, rocal_cpu=on_cpu, enable_checkpointing=True).build()
    test = digits(data / "test", False, batch_size=1, rocal_cpu=True)
    held_out = [(batch.outputs[0][0], batch.labels[0]) for batch in test]

    step = 0
    if checkpoint.exists():
        store.load(checkpoint)
        with safe_open(checkpoint, "numpy") as file:
            progress = file.metadata()
        train.restore_checkpoint(bytes.fromhex(progress["pipeline"]))
        step = int(progress["step"])
        print(f"resumed after step {step}")

    def save() -> None:
        """The weights and the pipeline's position share one atomic write, so they always agree."""
        store.save(checkpoint, metadata={"step": str(step), "pipeline": train.checkpoint().hex()})

    def accuracy() -> float:
        clone = actor.shallow_clone_module_cpu()
        return np.mean([clone.classify(image) == label for image, label in held_out])

    for epoch in range(step // len(train), epochs):
        for batch in train:
            optimizer.step(model.gradients(batch.outputs[0], batch.labels), rate=0.05 * 0.9**epoch)
            step += 1
            if step % STEPS_BETWEEN_CHECKPOINTS == 0:
                save()
        print(f"epoch {epoch + 1}: right on {accuracy():.1%}", flush=True)
    save()
    print(f"held-out accuracy: {accuracy():.1%} of {len(held_out)} digits, one at a time on the CPU")
    print(f"pool: peak {pool.stats().peak_used_bytes / 2**20:.1f} MiB; weights: {checkpoint}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("out"), help="for the data and the checkpoint (default: out)")
    parser.add_argument("--epochs", type=int, default=20, help="in all, counting those of earlier runs (default: 20)")
    main(**vars(parser.parse_args()))
