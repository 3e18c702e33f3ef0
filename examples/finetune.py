"""Fine-tunes a pretrained model of timm on the images that a table lists. Run it again to go on from its checkpoint.

python examples/finetune.py photos.csv --image path --label label

The table may be CSV, TSV, JSON Lines or Parquet. Paths start at its folder. It needs `pip install timm pyarrow`.
"""

import argparse
from pathlib import Path

import timm
import torch

import arraykit as ak
from arraykit import transforms as T


def main(table: Path, image: str, label: str, model: str, batch_size: int, epochs: int, out: Path) -> None:
    data = ak.data.table(table, image=ak.data.Image(image), label=ak.data.Label(label))
    train, val = data.split(0.2, stratify="label")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = timm.create_model(model, pretrained=True, num_classes=len(data.classes)).to(device)
    size, mean, std = (network.pretrained_cfg[key] for key in ("input_size", "mean", "std"))
    augment = T.Compose([T.RandomResizedCrop(size[1:], (0.3, 1)), T.RandomHorizontalFlip(), T.Normalize(mean, std)])
    train_loader = ak.Loader(train, augment, batch_size, shuffle=True, to="torch")
    val_loader = ak.Loader(val, T.from_pretrained(f"timm/{model}"), batch_size, to="torch")
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3)

    parts = {"model": network, "optimizer": optimizer, "loader": train_loader}
    if out.exists():
        saved = torch.load(out, map_location=device)
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    for epoch in range(train_loader.epoch, epochs):
        network.train()
        for batch in train_loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(batch["image"].to(device)), batch["label"].to(device)).backward()
            optimizer.step()
        network.eval()
        with torch.no_grad():
            hits = [network(batch["image"].to(device)).argmax(1) == batch["label"].to(device) for batch in val_loader]
        print(f"epoch {epoch + 1}: right on {torch.cat(hits).sum()} of {len(val)} held-out images", flush=True)
        partial = out.with_name(f"{out.name}.partial")
        torch.save({name: part.state_dict() for name, part in parts.items()} | {"classes": data.classes}, partial)
        partial.replace(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("--image", default="path", help="the column of the images (default: path)")
    parser.add_argument("--label", default="label", help="the column of the classes (default: label)")
    parser.add_argument("--model", default="resnet18.a1_in1k", help="its name in timm (default: resnet18.a1_in1k)")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=5, help="in all, counting those of earlier runs (default: 5)")
    parser.add_argument("--out", type=Path, default=Path("finetuned.pt"), help="the checkpoint")
    main(**vars(parser.parse_args()))
