"""Writes ``reference.md`` and its pictures, from the operators' declarations. ``make docs`` runs it."""

import inspect
import re
import tempfile
import textwrap
import typing
from enum import IntEnum
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from PIL import Image, ImageDraw

import arraykit as ak
from arraykit import fn, types
from arraykit.ops.core.declaration import Argument
from arraykit.ops.passes.base import Operator
from arraykit.ops.policies import AugMixChain

HERE = Path(__file__).parent
WIDTH, HEIGHT, GAP = 192, 128, 6
SAMPLE_RATE = 8000

# An example of each function, by family. x is a photo of WIDTH by HEIGHT, and y another. clip has four frames.
# audio is a waveform, and spectrogram is that of it.
EXAMPLES = {
    "Colour": [
        "fn.brightness(x, brightness=1.5, brightness_shift=10)",
        "fn.brightness_fixed(x, brightness=0.5)",
        "fn.contrast(x, contrast=1.8, contrast_center=110)",
        "fn.color_twist(x, brightness=1.2, hue=60, saturation=1.3)",
        "fn.hue(x, hue=120)",
        "fn.saturation(x, saturation=0.3)",
        "fn.gamma_correction(x, gamma=2.2)",
        "fn.exposure(x, exposure=0.7)",
        "fn.color_temp(x, adjustment_value=-40)",
        "fn.color_cast(x, alpha=0.7, rgb=[0, 90, 255])",
    ],
    "Two images": [
        "fn.blend(x, y, ratio=0.6)",
        "fn.non_linear_blend(x, y, stddev=45)",
        "fn.crop_and_patch(x, y, crop_roi=[55, 5, 80, 70], patch_roi=[105, 50, 80, 70])",
        "fn.magnitude(x, y)",
        "fn.phase(x, y)",
        "fn.bitwise_ops(x, fn.threshold(y, min=40), op=types.BITWISE_AND)",
    ],
    "Tones and channels": [
        "fn.grayscale(x)",
        "fn.to_rgb(fn.grayscale(x, num_output_channels=1))",
        "fn.shuffle_channels(x, seed=1)",
        "fn.channel_permute(x, permutation=[2, 1, 0])",
        "fn.color_to_greyscale(x)",
        "fn.invert(x)",
        "fn.lut(x)",
        "fn.threshold(x, min=[120, 90, 0])",
        "fn.solarize(x, threshold=128)",
        "fn.posterize(x, bits=2)",
        "fn.autocontrast(x)",
        "fn.equalize(x)",
        "fn.sharpness(x, factor=6)",
        "fn.linear_transformation(fn.resize(x, resize_shorter=16), matrix=np.eye(1152)[::-1], mean=np.zeros(1152))",
    ],
    "Geometry": [
        "fn.flip(x, horizontal=1)",
        "fn.crop(x, crop=(80, 100), crop_pos_x=0.3)",
        "fn.center_crop(x, crop=(80, 100))",
        "fn.random_crop(x, crop_area_factor=(0.2, 0.5))",
        "fn.crop_mirror_normalize(x, crop=(96, 96), mirror=1, mean=110, std=40)",
        "fn.resize(x, resize_shorter=80)",
        "fn.resize_mirror_normalize(x, resize_width=120, mirror=1, mean=110, std=40)",
        "fn.resize_crop(x, resize_width=128, resize_height=128, crop_area_factor=0.3)",
        "fn.resize_crop_mirror(x, resize_width=128, resize_height=128, crop_w=80, crop_h=80)",
        "fn.roi_resize(x, resize_height=128, roi_w=60, roi_h=50, roi_pos_x=0.35, roi_pos_y=0.35)",
        "fn.random_resized_crop(x, size=128)",
        "fn.rotate(x, angle=20, fill_value=128)",
        "fn.warp_affine(x, matrix=[1, 0.4, -25, 0, 1, 0])",
    ],
    "Geometry as in torchvision": [
        "fn.resize_to(x, shorter=80)",
        "fn.resize_within(x, shorter=100, max_size=120)",
        "fn.resize_to_fit(x, size=(96, 96))",
        "fn.scale_jitter(x, size=(128, 128), scale=0.7)",
        "fn.resized_crop(x, size=(128, 128))",
        "fn.mirror(x, vertical=True)",
        "fn.crop_or_pad(x, size=(144, 144), fill_value=114)",
        "fn.random_padded_crop(x, size=(128, 128), padding=32, padding_mode='edge')",
        "fn.pad_sides(x, padding=(32, 0), padding_mode='reflect')",
        "fn.zoom_out(fn.resize_to(x, shorter=64), side_range=(2, 2), fill_value=(123, 117, 104))",
        "fn.affine(x, angle=15, scale=0.8, shear_x=20, interpolation='bilinear')",
        "fn.random_perspective(x)",
        "fn.elastic(x, alpha=200)",
    ],
    "Filters and distortions": [
        "fn.blur(x, window_size=7)",
        "fn.gaussian_filter(x, stddev=2, kernel_size=9)",
        "fn.median_filter(x, kernel_size=7)",
        "fn.dilate(x, kernel_size=5)",
        "fn.erode(x, kernel_size=5)",
        "fn.pixelate(x, pixelate_percent=85)",
        "fn.jitter(x, kernel_size=7)",
        "fn.vignette(x, vignette=1.2)",
        "fn.fish_eye(x)",
        "fn.water(x, amplitude_x=3, amplitude_y=3, frequency_x=0.15, frequency_y=0.15)",
        "fn.warp_perspective(x, perspective=[1.3, 0, 0, 0, 1.3, 0, 0.004, 0, 1])",
        "fn.remap(x, row_remap=np.mgrid[:128, :192][0], col_remap=75 - abs(np.mgrid[:128, :192][1] - 96) * 0.75)",
        "fn.lens_correction(x, camera_matrix=[120, 0, 96, 0, 120, 64, 0, 0, 1], distortion_coeffs=[0.4, 0, 0, 0])",
    ],
    "Weather and noise": [
        "fn.snow(x, snow=0.45)",
        "fn.rain(x, rain=10, rain_width=1, rain_slant_angle=15)",
        "fn.fog(x)",
        "fn.snp_noise(x, p_noise=0.1)",
        "fn.gaussian_noise(x, stddev=25)",
        "fn.pixel_noise(x, sigma=0.1)",
        "fn.shot_noise(x, noise_factor=10)",
        "fn.spatter(x)",
        "fn.jpeg_compression(x, quality=6)",
        "fn.jpeg_compression_distortion(x, quality=10)",
    ],
    "Training recipes": [
        "fn.color_jitter(x, brightness=(0.4, 1.6), contrast=(0.4, 1.6), saturation=(0.4, 1.6), hue=0.2)",
        "fn.photometric_distort(x, p=1)",
        "fn.auto_augment(x, policy='svhn')",
        "fn.aug_mix(x, severity=8)",
        "fn.rand_augment(x, num_ops=3, magnitude=15)",
        "fn.trivial_augment(x)",
        "fn.gaussian_blur(x, kernel_size=13, sigma=(2, 3))",
        "fn.random_erase(x, p=1, scale=(0.1, 0.2))",
        "fn.erase(x, anchor=[20, 30, 120, 70], shape=[50, 30, 40, 40], fill_value=[[0, 0, 0], [0, 90, 255]])",
        "fn.grid_mask(x, tile_width=32, grid_angle=0.5)",
        "fn.ricap(x, permutation=[0, 1, 1, 0], crop_rois=[[50, 20, 96, 64]] * 4)",
        "fn.mixup(x, alpha=8)",
        "fn.cutmix(x, alpha=8)",
        "fn.mixup_or_cutmix(x, alpha=8, cutmix_alpha=8)",
    ],
    "Arrays of any rank": [
        "fn.random_window(x, shape=(96, 96))",
        "fn.flip(x, axes=(0, 1))",
        "fn.rot90(x, k=1)",
        "fn.transpose(x, perm=(1, 0, 2))",
        "fn.slice(x, anchor=(30, 40), shape=(50, 110))",
        "fn.pad(x, before=(8, 24), fill_value=128)",
        "fn.resize_volume(x, size=(64, 160))",
        "fn.normalize(x, axes=(0, 1))",
        "fn.min_max_normalize(x, axes=(0, 1))",
        "fn.percentile_normalize(x, percentiles=(10, 90))",
        "fn.standardize(x, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))",
        "fn.to_dtype(x, dtype='float16', scale=True)",
        "fn.cast(x, dtype='int8')",
        "fn.clip(x, low=90, high=150)",
        "fn.log1p(x)",
        "fn.log(x + 1)",
        "fn.tensor_mul_scalar_float(x, scalar=-1)",
        "fn.tensor_add_tensor_float(x, y)",
        "fn.copy(x)",
        "fn.intensity_window(x, level=120, width=80)",
        "fn.nan_to_num(x / fn.posterize(x, bits=2), nan=1, posinf=1)",
    ],
    "Volumes": [
        "fn.warp_volume(x, angles=(0, 0, 15), scales=(0.9, 0.9, 1), padding_mode='edge')",
        "fn.resample_volume(x, spacing=(2, 1, 1), source_spacing=1)",
        "fn.blur_volume(x, sigma=(1, 4, 0))",
    ],
    "Clips": [
        "fn.sequence_rearrange(clip, new_order=[3, 2, 0, 0])",
        "fn.temporal_subsample(clip, num_samples=2)",
    ],
    "Audio": [
        "fn.preemphasis_filter(audio, preemph_coeff=0.97)",
        "fn.resample(audio, resample_rate=4000, antialias=True)",
        "fn.nonsilent_region(audio, cutoff_db=-30, window_length=256)",
        "fn.spectrogram(audio, window_length=254, window_step=42, power=1)",
        "fn.mel_filter_bank(spectrogram, nfilter=48)",
        "fn.to_decibels(spectrogram, cutoff_db=-80)",
        "fn.mask_spectrogram(spectrogram, axis='time', mask_param=80, mask_value=30)",
    ],
}

INTRODUCTION = """# Operator reference

`make docs` generates this page from the operators' declarations. [Operators](operators.md) has the rules that hold
for them all, and the keywords that are left out here: `output_layout`, `output_dtype`, `white`, `seed`, `when` and
`device`. An argument marked * also takes a parameter.

Each picture shows the example's input and its result; one that is not uint8 is stretched to fit. The photos are by
Stefan van der Walt and Rachel Michetti, under CC0, as scikit-image ships them.
"""
COMMON = ("output_layout", "output_dtype", "white", "seed", "when", "device")


def write_photos(root: Path) -> None:
    for folder, names in (("x", ("chelsea", "coffee")), ("y", ("coffee", "chelsea"))):
        (root / folder).mkdir()
        for index, name in enumerate(names):
            photo = Image.open(str(resources.files("skimage") / "data" / f"{name}.png"))
            photo.resize((WIDTH, HEIGHT), Image.LANCZOS).save(root / folder / f"{index}.png")
    (root / "clip").mkdir()
    for index in range(5):  # a pan across the first photo
        left = index * WIDTH // 6
        frame = Image.open(root / "x" / "0.png").crop((left, 0, left + WIDTH // 4, HEIGHT))
        ImageDraw.Draw(frame).text((3, 2), str(index), "white", stroke_width=1, stroke_fill="black")
        frame.save(root / "clip" / f"{index}.png")


def write_sounds(root: Path) -> None:
    """A second of a rising note with overtones, between two pauses."""
    time = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    note = sum(np.sin(2 * np.pi * overtone * (100 * time + 400 * time**2)) / overtone for overtone in range(1, 5))
    (root / "audio").mkdir()
    soundfile.write(root / "audio" / "0.wav", 0.4 * note * np.maximum(1 - (3 * time - 1.5) ** 2, 0), SAMPLE_RATE)


def audio_pipeline_of(example: str, root: Path) -> ak.Pipeline:
    """The result of an example that finds a region is the sound within that."""
    with ak.Pipeline(1, rocal_cpu=True, seed=2) as pipe:
        audio = fn.decoders.audio(fn.readers.file(root / "audio")[0])
        spectrogram = fn.spectrogram(audio, window_length=2 * HEIGHT - 2, window_step=42, power=1)
        result = eval(example, {"fn": fn, "audio": audio, "spectrogram": spectrogram})
        if isinstance(result, tuple):
            result = fn.slice(audio, anchor=result[:1], shape=result[1:])
        pipe.set_outputs(audio if "(audio" in example else spectrogram, result)
    return pipe


def drawn(sample: np.ndarray) -> np.ndarray:
    """A spectrogram with its high frequencies on top, or a waveform as its outline."""
    if sample.shape[1] > 1:
        return sample[::-1]
    step = SAMPLE_RATE // WIDTH + 1
    peaks = np.maximum.reduceat(abs(sample[:, 0]), np.arange(0, len(sample), step))
    return np.where(abs(np.linspace(-1, 1, HEIGHT))[:, None] <= peaks + 1 / HEIGHT, 40, 230).astype(np.uint8)


def in_bytes(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    return np.interp(values, (values.min(), values.max()), (0, 255)).astype(np.uint8)


def pipeline_of(example: str, root: Path) -> ak.Pipeline:
    with ak.Pipeline(2, rocal_cpu=True, seed=2) as pipe:
        if "(clip," in example:
            x = y = fn.readers.sequence_reader(root / "clip", 4, step=1)
        else:
            x, y = (fn.decoders.image(fn.readers.file(root / folder)[0]) for folder in "xy")
        result = eval(example, {"fn": fn, "np": np, "types": types, "x": x, "y": y, "clip": x})
        pipe.set_outputs(x, result[0] if isinstance(result, tuple) else result)
    return pipe


def picture_of(pipe: ak.Pipeline) -> Image.Image:
    batch = next(iter(pipe))
    draw = drawn if batch.names[0].endswith(".wav") else np.asarray
    before, after = (
        in_bytes(draw(output[0, : shapes[0, 0], : shapes[0, 1]]))
        for output, shapes in zip(batch.outputs, batch.shapes, strict=True)
    )
    if before.ndim == 4:  # a clip's frames go side by side
        before, after = np.hstack(before), np.hstack(after)
    picture = Image.new("RGB", (WIDTH + GAP + after.shape[1], max(HEIGHT, len(after))), "white")
    picture.paste(Image.fromarray(before))
    picture.paste(Image.fromarray(after.squeeze()), (WIDTH + GAP, 0))
    return picture


def spelled(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(spelled, value))}{',' * (len(value) == 1)})"
    return (
        f"types.{value.name}"
        if isinstance(value, IntEnum)
        else f"{value:.4g}"
        if isinstance(value, float)
        else repr(value)
    )


def sections(function: Any) -> tuple[str, dict[str, str]]:
    """The text of a function's docstring before its sections, and what its ``Args:`` says of each argument."""
    text, *rest = re.split(r"\n\n(?=Args:|Returns:|Example)", inspect.getdoc(function).replace("``", "`"))
    listed = "".join(each for each in rest if each.startswith("Args:"))
    return text, {name: " ".join(said.split()) for name, said in re.findall(r"\n {4}(\w+):(.*(?:\n {8}.*)*)", listed)}


def row(name: str, argument: Argument | None, default: Any, meaning: str) -> str:
    """``argument`` is None for a keyword that the function turns into others."""
    shown = "" if default is inspect.Parameter.empty else f"`{spelled(default)}`"
    expected = argument.check.expected if argument else ""
    if isinstance(default, IntEnum) and expected.count(" or ") > 2 and "dtype" not in name:
        expected = f"a constant of `types.{type(default).__name__}`"
    return f"| `{name}`{'*' * bool(argument and argument.each)} | {shown} | {meaning} | {expected} |"


def entry(example: str, title: str, operator: Operator) -> str:
    function = getattr(fn, title.split()[0])
    parameters, declared = inspect.signature(function).parameters, operator.arguments()
    if title == "aug_mix":  # whose last node only blends its chains
        declared = AugMixChain.arguments() | declared
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    if "keywords" in parameters:  # which a typed dict names
        (keywords,) = typing.get_args(parameters["keywords"].annotation)
        for name in (name for name in declared if name in keywords.__annotations__):
            defaults[name] = declared[name].default if declared[name].usual is None else declared[name].usual
    if "interpolation_type" in defaults:  # None stands for it
        defaults["interpolation_type"] = declared["interpolation_type"].default
    own, meanings = sections(function)
    rows = [
        row(name, declared.get(name), default, meanings.get(name, ""))
        for name, default in defaults.items()
        if name not in COMMON and (declared[name].public if name in declared else name in meanings)
    ]
    is_case_of_another = operator.name != function.__name__ and not title.endswith("axes")
    texts = [own if is_case_of_another else inspect.getdoc(type(operator))]
    if "others" in parameters:
        texts.append("Further inputs get the same geometry.")
    paragraphs = (paragraph for text in texts for paragraph in text.replace("``", "`").split("\n\n"))
    table = ["\n".join(["| Argument | Default | Meaning | Must be |", "|---|---|---|---|", *rows])] if rows else []
    picture = f"![{title}: before and after](pictures/{file_name(title)})"
    return "\n\n".join(
        [f"### {title}", f"`{example}`", picture, *(textwrap.fill(each, 120) for each in paragraphs), *table]
    )


def file_name(title: str) -> str:
    return f"{title.replace(' ', '_')}.jpg"


def make(root: Path) -> tuple[str, dict[str, ak.Pipeline]]:
    """The page, and the pipeline of each of its pictures. ``root`` is an empty folder for the photos."""
    write_photos(root)
    write_sounds(root)
    parts, pipelines = [INTRODUCTION.rstrip()], {}
    for family, examples in EXAMPLES.items():
        parts.append(f"## {family}")
        for example in examples:
            title = example.removeprefix("fn.").partition("(")[0]
            title += " along axes" * (file_name(title) in pipelines)
            pipe = pipelines[file_name(title)] = (audio_pipeline_of if family == "Audio" else pipeline_of)(
                example, root
            )
            graph = pipe.get_handle()
            parts.append(
                entry(example, title, next(node.declaration for node in graph.nodes if node.id == graph.outputs[1]))
            )
    return "\n\n".join(parts) + "\n", pipelines


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        page, pipelines = make(Path(folder))
        (HERE / "reference.md").write_text(page)
        (HERE / "pictures").mkdir(exist_ok=True)
        for name, pipe in pipelines.items():
            picture_of(pipe).save(HERE / "pictures" / name, quality=80, optimize=True)
