"""Trains a small classifier on a folder of class folders, on one process or several.

python examples/train_classifier.py FOLDER
torchrun --nproc-per-node 2 examples/train_classifier.py FOLDER
"""

import argparse
import os

import torch

# Its default arguments keep whichever process group exists when it is first imported. Left to torch, that would be
# ours, whose threads would then outlive destroy_process_group() and could abort the interpreter as it exits.
import torch.distributed.nn
from torch import distributed, nn

import arraykit as ak
from arraykit import transforms as T

NORMALIZE = T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
AUGMENT = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), NORMALIZE])
CENTRE = T.Compose([T.Resize(256), T.CenterCrop(224), NORMALIZE])


def fit(root: str, batch_size: int, epochs: int, device: torch.device) -> None:
    data = ak.data.folder(root)
    train = ak.Loader(data, AUGMENT, batch_size, shuffle=True, device=device, to="torch")
    validation = ak.Loader(data, CENTRE, batch_size, device=device, to="torch")
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 8, 8),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(4),
        nn.Flatten(),
        nn.Linear(256, len(data.classes)),
    ).to(device)
    if distributed.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)

    for epoch in range(epochs):
        for batch in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["image"]), batch["label"]).backward()
            optimizer.step()
        totals = torch.zeros(3, device=device)
        with torch.no_grad():
            for batch in validation:
                scores, labels = model(batch["image"]), batch["label"]
                totals[0] += nn.functional.cross_entropy(scores, labels, reduction="sum")
                totals[1] += (scores.argmax(1) == labels).sum()
                totals[2] += len(labels)
        if distributed.is_initialized():
            distributed.all_reduce(totals)
        if os.environ.get("RANK", "0") == "0":
            loss, right, seen = totals.tolist()
            print(f"epoch {epoch}: loss {loss / seen:.3f}, right on {right:.0f} of {seen:.0f} training images")


def main(root: str, batch_size: int, epochs: int, cpu: bool) -> None:
    on_gpu = torch.cuda.is_available() and not cpu
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)  # or every rank would also make a context on the first GPU
    if "RANK" in os.environ:
        distributed.init_process_group("nccl" if on_gpu else "gloo")
    fit(root, batch_size, epochs, device)  # the model holds the group too, so it must be gone before the group ends
    if distributed.is_initialized():
        distributed.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", help="a folder with a folder of images for each class")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--cpu", action="store_true", help="do not use a GPU")
    main(**vars(parser.parse_args()))
