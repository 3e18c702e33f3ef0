"""Trains on two ranks under Lightning, Trainer and accelerate: unbroken, then killed, then resumed.

    python -m tests.loader.jobs PHOTOS FOLDER

Each rank of each run leaves a report in ``FOLDER``. The ranks are forked, so the frameworks are imported only once.
"""

import dataclasses
import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import accelerate
import lightning
import torch
import torchmetrics
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import distributed, nn

import arraykit as ak
from arraykit import transforms as T
from arraykit.loader.huggingface import Trainer

EPOCHS, BATCH_SIZE = 3, 2  # 17 samples are then 5 steps, and the second rank splits its last batch
KILLED_AT = 7  # after that many steps, all of which are saved
NORMALIZE = T.Normalize([0.5] * 3, [0.25] * 3)
RUNS = "unbroken", "killed", "resumed"


def training(root):
    augment = T.Compose([T.RandomResizedCrop(8), T.RandomHorizontalFlip(), NORMALIZE])
    part = ak.data.folder(root).subset(range(17))
    return ak.Loader(part, augment, BATCH_SIZE, shuffle=True, device="cpu", to="torch", num_threads=1)


def validation(root, batch_size=11, count=23, **keywords):
    part, resize = ak.data.folder(root).subset(range(count)), T.Compose([T.Resize((8, 8)), NORMALIZE])
    return ak.Loader(part, resize, batch_size, device="cpu", to="torch", num_threads=1, **keywords)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear = nn.Linear(3 * 8 * 8, 3)

    def forward(self, pixel_values, labels):
        logits = self.linear(pixel_values.flatten(1))
        return {"loss": nn.functional.cross_entropy(logits, labels), "logits": logits}


class Report:
    """The names that a rank has trained on, step by step, and its results."""

    def __init__(self, path, dies=False):
        self.path, self.dies, self.fields = path, dies, {"steps": []}

    def step(self, batch):
        if self.dies and len(self.fields["steps"]) == KILLED_AT:
            distributed.barrier()  # so that the first rank has saved
            self.write()
            os.kill(os.getpid(), signal.SIGKILL)
        self.fields["steps"].append(batch["name"])
        return {"pixel_values": batch["image"], "labels": batch["label"]}

    def write(self, **fields):
        self.path.write_text(json.dumps(self.fields | fields))


class Module(lightning.LightningModule):
    def __init__(self, report):
        super().__init__()
        self.model, self.report, self.mean = Model(), report, torchmetrics.MeanMetric()

    def training_step(self, batch):
        return self.model(**self.report.step(batch))["loss"]

    def validation_step(self, batch):
        loss = self.model(batch["image"], batch["label"])["loss"]
        self.mean.update(loss, len(batch["name"]))
        self.log("metric", self.mean)
        # Lightning averages the ranks' counts as integers, which is exact only for multiples of their number.
        self.log("loss", loss, batch_size=len(batch["name"]) * self.trainer.world_size, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01, momentum=0.9)


def lightning_trainer(folder, saving, **keywords):
    saver = ModelCheckpoint(folder, "{step}", save_top_k=-1, **saving)
    return lightning.Trainer(
        accelerator="cpu", max_epochs=EPOCHS, callbacks=[saver], logger=False, enable_progress_bar=False,
        enable_model_summary=False, **keywords,
    )  # fmt: skip


def join(folder, run, rank):
    distributed.init_process_group("gloo", f"file://{folder}/{run}.store", rank=rank, world_size=2)


def under_lightning(root, folder, run, rank, report):
    del os.environ["RANK"]  # as under Lightning's own launcher: only the group tells, and that starts later
    train, val = training(root), validation(root)
    assert len(train) == 9 and train.state_dict()["world_size"] == 1
    join(folder, run, rank)
    module = Module(report)
    trainer = lightning_trainer(folder / run, {"every_n_train_steps": 1}, devices=2, strategy="ddp")
    trainer.fit(module, train, val, ckpt_path=folder / f"killed/step={KILLED_AT}.ckpt" if run == "resumed" else None)
    return module.model, {name: value.item() for name, value in trainer.callback_metrics.items()}


def under_trainer(root, folder, run, rank, report):
    train = training(root)
    join(folder, run, rank)
    arguments = transformers.TrainingArguments(
        folder / run, num_train_epochs=EPOCHS, learning_rate=0.01, save_steps=KILLED_AT, use_cpu=True,
        eval_strategy="epoch", disable_tqdm=True, ddp_backend="gloo",
    )  # fmt: skip
    model = Model()
    trainer = Trainer(model, arguments, train_dataset=train, eval_dataset=validation(root))
    batches = dataclasses.replace(trainer.get_train_dataloader(), inputs=report.step)
    trainer.get_train_dataloader = lambda: batches
    trainer.train(str(folder / f"killed/checkpoint-{KILLED_AT}") if run == "resumed" else None)
    # A rank splits its last batch; ends a step early; has no sample; and each has them all.
    others = validation(root), validation(root, 1, 5), validation(root, 4, 1), validation(root, world_size=1)
    predictions = [trainer.predict(each) for each in others]
    return model, {
        "loss": trainer.evaluate()["eval_loss"],
        "logits": [each.predictions.tolist() for each in predictions],
    }


def under_accelerate(root, folder, run, rank, report):
    train, model = training(root), Model()
    join(folder, run, rank)
    accelerator = accelerate.Accelerator(cpu=True)
    wrapped, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.01, momentum=0.9))
    accelerator.register_for_checkpointing(train)
    if run == "resumed":
        accelerator.load_state(folder / "state")
    for epoch in range(train.epoch, EPOCHS):
        train.set_epoch(epoch)
        for batch in train:
            accelerator.backward(wrapped(**report.step(batch))["loss"])
            optimizer.step()
            optimizer.zero_grad()
            if run == "killed":
                accelerator.save_state(folder / "state")
    losses = []
    for batch in validation(root):
        logits = model(batch["image"], batch["label"])["logits"]
        losses += nn.functional.cross_entropy(logits, batch["label"], reduction="none").tolist()
    losses = accelerator.gather_for_metrics(losses, use_gather_object=True)
    return model, {"loss": sum(losses) / len(losses)}


JOBS = {"lightning": under_lightning, "trainer": under_trainer, "accelerate": under_accelerate}


def run_rank(job, root, folder, run, rank):
    os.environ.update(
        RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo"
    )
    report = Report(folder / f"{run}-{rank}.json", dies=run == "killed")
    model, results = JOBS[job](root, folder, run, rank, report)
    (whole,) = validation(root, 23, world_size=1)
    expected = {name: value.tolist() for name, value in model(whole["image"], whole["label"]).items()}
    report.write(weights=model.linear.weight.tolist(), expected=expected, **results)
    distributed.barrier()


def main(root, out):
    torch.set_num_threads(1)
    torch.optim.SGD(Model().parameters()).step()  # which imports much
    for loader in (training(root), validation(root)):  # so that each kernel is loaded only once
        next(iter(loader))
        loader.close()
    context = multiprocessing.get_context("fork")
    for job in JOBS:
        (folder := out / job).mkdir()
        for run in RUNS:
            ranks = [context.Process(target=run_rank, args=(job, root, folder, run, rank)) for rank in range(2)]
            for process in ranks:
                process.start()
            for process in ranks:
                process.join(120)
                process.kill()
            codes = [process.exitcode for process in ranks]
            assert codes == [-signal.SIGKILL if run == "killed" else 0] * 2, (job, run, codes)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
