"""``arraykit check``: runs every check, and reports which held."""

import argparse
import functools
import platform
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from arraykit.cli import info
from arraykit.cli.check import copies, decoding, families, handover, kernels, pipelines, pools
from arraykit.cli.check.findings import Finding, LeftOut, Wrong
from arraykit.cli.terminal import Report, counted, size_text, table
from arraykit.device import cuda_available, require_cuda, resolve

DeviceCheck = Callable[[str], Finding]
"""Takes the device. It raises ``Wrong`` for a wrong result, and ``LeftOut`` if it lacks something that is optional."""


def _checks(device: str) -> dict[str, DeviceCheck]:
    return {
        **{family.name: functools.partial(kernels.check, family) for family in families.FAMILIES},
        "variables": copies.check,
        "pool": pools.check,
        "JPEG decoding": decoding.check,
        "pipeline": pipelines.check_batches,
        **({} if device == "cpu" else {"hand-over": handover.check}),
        "pipeline into torch": pipelines.check_torch,
    }


def _outcome(name: str, check: DeviceCheck, device: str) -> dict[str, Any]:
    try:
        status, finding = "ok", check(device)
    except LeftOut as reason:
        status, finding = "not run", Finding(str(reason))
    except Wrong as fault:
        status, finding = "failed", Finding(str(fault))
    except Exception as error:  # whatever a compiler or a driver raises is a finding, and the other checks go on
        status, finding = "failed", Finding(f"{type(error).__name__}: {str(error).strip()}")
    timing = finding.timing and {**finding.timing._asdict(), "time_over_copy": finding.timing.time_over_copy}
    return {"name": name, "status": status, "detail": finding.detail, "timing": timing}


def _row(outcome: dict[str, Any]) -> list[str]:
    figures = ["", "", ""]
    if timing := outcome["timing"]:
        figures = [size_text(timing["bytes"]), f"{timing['seconds'] * 1e3:.3f} ms", f"{timing['time_over_copy']:.0%}"]
    return [outcome["name"], outcome["status"].replace("failed", "FAILED"), *figures, outcome["detail"][:300]]


def run(args: argparse.Namespace) -> Report:
    device, name, notes = resolve(args.device), platform.machine(), []
    if device != "cpu":
        index = int(device.removeprefix("cuda:"))
        require_cuda().cuda.Device(index).use()
        name = info.gpus()[index]["name"]
    elif args.device == "auto" and not cuda_available():
        notes = [f"No GPU was checked: {info.cuda_remedy()}"]
    progress = tqdm(_checks(device).items(), desc="checking", unit="check", leave=False, disable=None)
    outcomes = [_outcome(title, check, device) for title, check in progress]
    failures = [each["name"] for each in outcomes if each["status"] == "failed"]
    held = sum(each["status"] == "ok" for each in outcomes)
    versions = info.versions()
    data = {"device": device, "name": name, "versions": versions, "notes": notes}
    verdict = f"FAILED: {', '.join(failures)}" if failures else f"All held: {counted(held, 'check')} on {device}."
    lines = [f"{device}: {name}", ", ".join(f"{package} {number}" for package, number in versions.items()), ""]
    lines += table([["check", "result", "moved", "time", "of a copy's", ""], *map(_row, outcomes)])
    return Report(data | {"checks": outcomes, "failures": failures}, [*lines, "", *notes, verdict])
