"""Under Lightning, Hugging Face's Trainer and accelerate. ``jobs.py`` has the programs."""

import importlib
import itertools
import json
import re
import runpy

import numpy as np
import pytest
from PIL import Image

from tests.processes import ROOT, run_command


@pytest.fixture(scope="module")
def jobs():
    for name in ("lightning", "accelerate", "transformers"):
        pytest.importorskip(name)
    return importlib.import_module("tests.loader.jobs")


@pytest.mark.slow
def test_two_ranks_train_validate_and_resume_exactly(numbered, tmp_path):
    for name in ("lightning", "accelerate", "transformers"):
        if not importlib.util.find_spec(name):
            pytest.skip(f"needs {name}")
    run_command("-m", "tests.loader.jobs", numbered, tmp_path, CUDA_VISIBLE_DEVICES="", HF_HUB_OFFLINE="1")
    names = sorted(str(path.relative_to(numbered)) for path in numbered.glob("*/*"))[:17]
    for job in ("lightning", "trainer", "accelerate"):
        unbroken, killed, resumed = (
            [json.loads((tmp_path / job / f"{run}-{rank}.json").read_text()) for rank in range(2)]
            for run in ("unbroken", "killed", "resumed")
        )
        assert [len(report["steps"]) for report in unbroken] == [15, 15], job
        epochs = [
            [name for report in unbroken for step in report["steps"][start : start + 5] for name in step]
            for start in (0, 5, 10)
        ]
        assert all(sorted(epoch) == names for epoch in epochs) and len(set(map(tuple, epochs))) == 3, job
        for whole, first, rest in zip(unbroken, killed, resumed, strict=True):
            assert len(first["steps"]) == 7 and first["steps"] + rest["steps"] == whole["steps"], job
            assert rest["weights"] == whole["weights"] == unbroken[0]["weights"], job
            assert whole["loss"] == pytest.approx(whole["expected"]["loss"], rel=1e-5), job
            assert job != "lightning" or whole["metric"] == pytest.approx(whole["loss"], rel=1e-5)
            for logits, count in zip(whole["logits"], (23, 5, 1, 23), strict=True) if job == "trainer" else ():
                np.testing.assert_allclose(logits, whole["expected"]["logits"][:count], atol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("saving", "validates"),
    [({"every_n_train_steps": 1}, True), ({}, True), ({}, False), ({"save_on_train_epoch_end": False}, True)],
    ids=["steps", "epochs", "epochs without validation", "after validation"],
)
def test_lightning_resumes_from_each_kind_of_checkpoint(jobs, numbered, tmp_path, saving, validates):
    def fit(run, checkpoint=None):
        module = jobs.Module(report := jobs.Report(None))
        loaders = jobs.training(numbered), jobs.validation(numbered) if validates else None
        jobs.lightning_trainer(tmp_path / run, saving).fit(module, *loaders, ckpt_path=checkpoint, weights_only=True)
        return report.fields["steps"], module.model.linear.weight.tolist()

    steps, weights = fit("unbroken")
    for step in (9, 13, 18) if "every_n_train_steps" in saving else (9, 18):
        assert fit(str(step), tmp_path / f"unbroken/step={step}.ckpt") == (steps[step:], weights), step


@pytest.fixture
def arguments(jobs, tmp_path):
    return lambda **keywords: jobs.transformers.TrainingArguments(tmp_path, use_cpu=True, disable_tqdm=True, **keywords)


def test_trainer_feeds_a_real_model_and_its_metrics(jobs, numbered, arguments):
    sizes = {"image_size": 8, "patch_size": 4, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = jobs.transformers.ViTConfig(num_hidden_layers=1, num_labels=3, **sizes)
    model, seen = jobs.transformers.ViTForImageClassification(config), []

    def compute_metrics(prediction, compute_result):
        seen.append((prediction.label_ids.tolist(), compute_result))
        return {}

    trainer = jobs.Trainer(
        model, arguments(num_train_epochs=1, gradient_accumulation_steps=2, batch_eval_metrics=True),
        train_dataset=jobs.training(numbered), eval_dataset={"all": jobs.validation(numbered)},
        compute_metrics=compute_metrics,
    )  # fmt: skip
    assert trainer.train().global_step == 5
    loss = trainer.evaluate()["eval_all_loss"]
    (whole,) = jobs.validation(numbered, 23)
    assert loss == pytest.approx(model(whole["image"], labels=whole["label"]).loss.item(), rel=1e-5)
    labels, lasts = zip(*seen, strict=True)
    assert list(itertools.chain(*labels)) == whole["label"].tolist() and lasts == (False, False, True)


def test_trainer_takes_the_users_inputs_and_refuses_what_it_would_ignore(jobs, numbered, data, arguments):
    train, report = jobs.training(numbered), jobs.Report(None)
    jobs.Trainer(jobs.Model(), arguments(max_steps=2), train_dataset=train, inputs=report.step).train()
    assert len(report.fields["steps"]) == 2
    for keywords, message in [
        ({"args": arguments(per_device_train_batch_size=16)}, "is 16, but the Loader's batch_size is 2"),
        ({"data_collator": list}, "in place of data_collator, pass inputs="),
        ({"train_dataset": jobs.ak.Loader(data)}, 'make the Loader with to="torch"'),
    ]:
        with pytest.raises(ValueError, match=message):
            jobs.Trainer(jobs.Model(), **{"args": arguments(), "train_dataset": train} | keywords)


@pytest.mark.slow
def test_the_example_fine_tunes_from_a_csv_and_goes_on(photos, tmp_path, capsys):
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("timm")
    rows = [f"{path},{path.parent.name}" for path in sorted(photos.glob("*/*"))]
    (tmp_path / "photos.csv").write_text("\n".join(["path,kind", *rows]))
    main = runpy.run_path(str(ROOT / "examples/finetune.py"))["main"]
    for epochs in (1, 2):
        main(tmp_path / "photos.csv", "path", "kind", "resnet18.a1_in1k", 4, epochs, tmp_path / "model.pt")
    printed = re.findall(r"epoch (\d): right on \d of 2 ", capsys.readouterr().out)
    saved = torch.load(tmp_path / "model.pt")
    assert printed == ["1", "2"] and saved["classes"] == ["a", "b", "c"] and saved["loader"]["epoch"] == 1
    assert saved["model"]["fc.weight"].shape == (3, 512) and saved["optimizer"]["state"][0]["step"] == 4


# A thread of Gloo's that outlives the program aborts it now and then, so look for the thread and not the abort.
TRAIN_AND_CHECK_THREADS = """
import pathlib, runpy
runpy.run_path("examples/train_classifier.py", run_name="__main__")
left = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
assert not any("gloo" in name for name in left), left
"""


@pytest.mark.slow
def test_training_under_torchrun(tmp_path):
    """Three batches of four would not divide ten samples evenly, and a rank that ended early would hang the other."""
    pytest.importorskip("torch")
    for index in range(10):
        colour = ("red", "green", "blue")[index % 3]
        (folder := tmp_path / "photos" / colour).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 30), colour).save(folder / f"{index}.jpg")
    script = tmp_path / "train.py"
    script.write_text(TRAIN_AND_CHECK_THREADS)
    printed = run_command(
        "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1", script, tmp_path / "photos", "--batch-size=4", "--epochs=8", "--cpu",
        GLOO_SOCKET_IFNAME="lo",
    )  # fmt: skip
    losses = [float(line.split()[3].rstrip(",")) for line in printed.splitlines() if line.startswith("epoch")]
    assert len(losses) == 8 and losses[-1] < losses[0] / 2 and "right on 10 of 10" in printed
