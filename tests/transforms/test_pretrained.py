"""``from_pretrained`` against timm's and Hugging Face's own preprocessing."""

import json
from importlib import resources

import numpy as np
import pytest
from PIL import Image

from arraykit import transforms as T
from arraykit.transforms import pretrained
from tests.pipelines import photo

PHOTOS = [str(resources.files("skimage") / "data" / name) for name in ("chelsea.png", "rocket.jpg", "coffee.png")]


def written(folder, name, **content):
    (folder / name).write_text(json.dumps(content))
    return folder


def assert_close(ours, theirs, levels_in_one):
    """Both libraries round to bytes between their two passes, and clip what a cubic filter overshoots there."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    levels = abs(ours - theirs) * levels_in_one
    assert levels.mean() < 0.3 and (levels > 1.1).mean() < 0.003


def assert_same_predictions(ours, theirs):
    assert ours.argmax(1).tolist() == theirs.argmax(1).tolist() and ours[0].argmax() in range(281, 286)  # a cat
    assert (ours.softmax(1) - theirs.softmax(1)).abs().max() < 0.02


def test_a_timm_model_predicts_as_with_its_own_transform():
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    own = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    ours = np.stack(list(map(T.from_pretrained("timm/resnet18.a1_in1k"), PHOTOS)))
    theirs = torch.stack([own(Image.open(path).convert("RGB")) for path in PHOTOS])
    assert_close(ours, theirs.numpy(), 0.225 * 255)
    with torch.inference_mode():
        assert_same_predictions(model(torch.from_numpy(ours)), model(theirs))


def test_a_hugging_face_model_predicts_as_with_its_own_processor():
    transformers, torch, name = (
        pytest.importorskip("transformers"),
        pytest.importorskip("torch"),
        "google/vit-base-patch16-224",
    )
    model, processor = (
        transformers.ViTForImageClassification.from_pretrained(name),
        transformers.AutoImageProcessor.from_pretrained(name),
    )
    ours = np.stack(list(map(T.from_pretrained(name), PHOTOS[:2])))
    theirs = processor([Image.open(path).convert("RGB") for path in PHOTOS[:2]], return_tensors="pt").pixel_values
    assert_close(ours, theirs.numpy(), 0.5 * 255)
    with torch.inference_mode():
        assert_same_predictions(model(torch.from_numpy(ours)).logits, model(theirs).logits)


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("size", [(3, 48, 48), (3, 40, 64)])
def test_timms_crop_modes(tmp_path, mode, size):
    timm = pytest.importorskip("timm")
    given = {
        "input_size": size,
        "crop_mode": mode,
        "crop_pct": 0.9,
        "interpolation": "bilinear",
        "mean": [0.2, 0.4, 0.6],
        "std": [0.5] * 3,
    }
    transform, image = T.from_pretrained(written(tmp_path, "config.json", pretrained_cfg=given)), photo(93, 70)
    assert_close(transform(image), timm.data.create_transform(**given)(image).numpy(), 0.5 * 255)


OPTIONS = [
    *((kind, {}) for kind in pretrained._PROCESSORS),
    ("ConvNext", {"size": 64, "crop_pct": 0.85}),
    ("CLIP", {"size": 61, "crop_size": 50}),
    ("ViT", {"size": {"height": 30, "width": 50}, "do_rescale": False, "do_normalize": False}),
    ("ViT", {"do_resize": False, "rescale_factor": 1 / 127.5, "image_mean": [1, 1, 1], "image_std": [1, 1, 1]}),
    ("Detr", {"size": 60, "max_size": 200}),
]


@pytest.mark.parametrize(("kind", "options"), OPTIONS)
def test_each_processors_defaults_and_options(tmp_path, kind, options):
    transformers, image = pytest.importorskip("transformers"), photo(331, 250)
    written(tmp_path, "preprocessor_config.json", image_processor_type=f"{kind}ImageProcessor", **options)
    processor = getattr(transformers, f"{kind}ImageProcessor").from_pretrained(tmp_path)
    theirs = processor(image, return_tensors="pt").pixel_values[0].float().numpy()
    assert_close(T.from_pretrained(tmp_path)(image), theirs, 255 / np.ptp(theirs))


def test_an_old_file_goes_by_the_models_type(tmp_path):
    written(tmp_path, "preprocessor_config.json", size=32)
    transform = T.from_pretrained(written(tmp_path, "config.json", model_type="vit"))
    assert transform == T.Compose([T.Resize((32, 32)), T.Normalize(0.5, 0.5)])


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (None, FileNotFoundError, "found neither preprocessor_config.json"),
        ("{", ValueError, "is not JSON"),
        ('{"image_processor_type": "DonutImageProcessor"}', ValueError, "processor Donut is not one of"),
        ('{"image_processor_type": "ViTImageProcessor", "size": {"max_height": 9}}', ValueError, "its size must have"),
    ],
)
def test_what_cannot_be_followed_is_refused(tmp_path, content, error, message):
    if content:
        (tmp_path / "preprocessor_config.json").write_text(content)
    with pytest.raises(error, match=message):
        T.from_pretrained(tmp_path)
