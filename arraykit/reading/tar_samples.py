"""Which files of a tar archive make a sample, and which of those is its image.

By WebDataset's convention a sample's files share their name up to its first dot, and the rest names the component.
Archives that were packed from a folder also have dots within names, as in ``cat.0.jpg``, and masks such as
``x_mask.png`` or ``masks/x.png``. So by default the archive's images decide where a name is split. Where there is no
image, an array in a ``.npy`` file, or else a sound, stands in its place.
"""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from arraykit.errors import printable
from arraykit.formats import image_files
from arraykit.formats.audio import names as sounds
from arraykit.reading.tar_files import Member

SPLITS = "first_dot", "last_dot", "auto"

SampleMembers = dict[str, Member]
"""A sample's files, by their component in lower case."""

_MOST_UNNAMED = 100  # components; more are files like cat.0.jpg and cat.1.jpg, which were meant as samples
_JPEG, _LOSSY = ("jpg", "jpeg"), ("jpg", "jpeg", "jpe", "jfif", "webp", "avif")
_MASK = r"(?:masks?|seg|segm|segmentation|labels?|gt|ann|annotations?|depth|trimap|matte|instances?|semantic|panoptic)"
_NOT_THE_IMAGE = re.compile(
    rf"(?:^|[._-])(?:{_MASK}(?:class|object)?|alpha|thumb|thumbnail|preview)\d*[._-]", re.IGNORECASE
)
_MASK_ENDING = re.compile(rf"[_-]({_MASK}\d*)$", re.IGNORECASE)
_IMAGE_WORDS = "image", "img", "rgb", "photo"
_MASK_FOLDER = re.compile(rf"(?<![^/])({_MASK}|SegmentationClass|SegmentationObject)/", re.IGNORECASE)
_IMAGE_FOLDERS = *(form for word in _IMAGE_WORDS for form in (word, f"{word}s", f"{word.title()}s")), "JPEGImages"
_UNUSUAL = re.compile(rf"\.[^/\n]*\.|[_-]{_MASK}\d*\.|{_MASK}(?:class|object)?/")


def _is_image(component: str, every_kind: bool = True) -> bool:
    extension = f".{component.rpartition('.')[2].lower()}"
    return extension in (image_files.EXTENSIONS if every_kind else image_files.BASIC_EXTENSIONS)


def _is_array(component: str) -> bool:
    return component.rpartition(".")[2].lower() == "npy"


def _is_sound(component: str) -> bool:
    return sounds.is_sound(f"x.{component}")


def _dots(name: str) -> Iterator[int]:
    """Yields the indices of the dots in the last part of ``name``."""
    at = name.rfind("/") + 1
    while (at := name.find(".", at + 1)) > 0:
        yield at


def _word_dots(name: str) -> list[int]:
    """The dots before the last, after which only words follow. A number, as in ``cat.0.jpg``, is no word."""
    dots = list(_dots(name))[:-1]
    numbers = [at for at in dots if not name[at + 1].isalpha()]
    return [at for at in dots if not numbers or at > numbers[-1]]


def _at_first_dot(name: str) -> tuple[str, str]:
    at = name.find(".", name.rfind("/") + 1)
    return name[:at], name[at + 1 :]


class Splitter:
    """Splits names into a sample's key and a component. It remembers the components of earlier archives."""

    def __init__(self, split: str, wanted: Sequence[str]) -> None:
        """``wanted`` are the components that the user named."""
        self._components = {each for each in wanted if "." in each}
        is_numbered = any(each[0].isdigit() for each in self._components)
        self._split = "first_dot" if split == "auto" and is_numbered else split

    def __call__(self, names: list[str]) -> list[tuple[str, str]]:
        if self._split == "last_dot":
            return [name.rpartition(".")[::2] for name in names]
        if self._split == "first_dot" or not _UNUSUAL.search("\n".join(names).lower()):
            return list(map(_at_first_dot, names))
        images = list(filter(_is_image, names)) or list(filter(_is_array, names)) or list(filter(_is_sound, names))
        self._learn(images, names)
        stems = {name.rpartition(".")[0]: name for name in images}
        splits = {name: self._of_image(name, stems) for name in images}
        keys = {key for key, _ in splits.values()}
        return [splits.get(name) or self._of_other(name, keys) for name in names]

    def _learn(self, images: list[str], names: list[str]) -> None:
        """A word is a component if it joins an image to other files in most samples, as in x.left.jpg and x.cls."""
        stems = collections.defaultdict(set)
        for name in names:
            stem = name.rpartition(".")[0]
            for at in _dots(name):
                stems[name[:at]].add(stem)
        joined = (name[at + 1 :].lower() for name in images for at in _word_dots(name) if len(stems[name[:at]]) > 1)
        samples = len({name[: (_word_dots(name) or [name.rfind(".")])[0]] for name in images})
        self._components |= {word for word, count in collections.Counter(joined).items() if 2 * count > samples}

    def _of_image(self, name: str, stems: dict[str, str]) -> tuple[str, str]:
        """Splits an image's name. ``stems`` has each image's name, under that name without its extension."""
        stem, _, extension = name.rpartition(".")
        if owner := next((stems[name[:at]] for at in _dots(stem) if name[:at] in stems), None):  # x.png, for x.1.png
            key = self._of_image(owner, stems)[0]
            return key, name[len(key) + 1 :]
        for at in _word_dots(name):
            if (component := name[at + 1 :]).lower() in self._components or _NOT_THE_IMAGE.match(component):
                return name[:at], component
        ending = _MASK_ENDING.search(stem)
        if folder := _MASK_FOLDER.search(stem):  # masks/1.png, for images/1.jpg
            before, after = stem[: folder.start()], stem[folder.end() : ending.start() if ending else None]
            for word in _IMAGE_FOLDERS:
                if (key := f"{before}{word}/{after}") in stems:
                    return key, f"{folder[1]}.{extension}"
        if ending:
            start = stem[: ending.start()]
            joint = stem[ending.start()]
            for key in (start, *(start + joint + word for word in _IMAGE_WORDS)):
                if key in stems:
                    return key, f"{ending[1]}.{extension}"
        return stem, extension

    def _of_other(self, name: str, keys: set[str]) -> tuple[str, str]:
        at = next((at for at in reversed(list(_dots(name))) if name[:at] in keys), None)
        return _at_first_dot(name) if at is None else (name[:at], name[at + 1 :])


def grouped(members: Sequence[Member], splits: Sequence[tuple[str, str]]) -> list[SampleMembers]:
    """Groups files into samples by key.

    They need not be neighbours; a component that comes again starts a new sample.
    """
    samples: list[SampleMembers] = []
    latest: dict[str, SampleMembers] = {}
    for member, (key, component) in zip(members, splits, strict=True):
        component = component.lower()
        if key not in latest or component in latest[key]:
            latest[key] = {}
            samples.append(latest[key])
        latest[key][component] = member
    return samples


class Part(NamedTuple):
    """A component that is read of each sample."""

    name: str
    extensions: tuple[str, ...]
    """The component may have any of these."""

    @classmethod
    def named(cls, name: str) -> "Part":
        return cls(name, tuple(each.lstrip(".") for each in name.lower().split(";")))

    def of(self, sample: SampleMembers) -> Member | None:
        return next((sample[extension] for extension in self.extensions if extension in sample), None)


def _the_image(owner: str, images: list[Part], are_named: bool) -> Part:
    """Picks the photo among a sample's ``images``. Among those that the user named, it is a JPEG or else the first."""
    pool = [part for part in images if not _NOT_THE_IMAGE.search(part.extensions[0])] or images * are_named
    preferences = [
        lambda name: name.partition(".")[0] in _IMAGE_WORDS,
        lambda name: name.endswith(_LOSSY),
        lambda name: "." not in name,
    ]
    for prefers in [*preferences * (not are_named), lambda name: name.endswith(_JPEG)]:
        pool = [part for part in pool if prefers(part.extensions[0])] or pool
    if not pool or (len(pool) > 1 and not are_named):
        raise ValueError(
            f"{owner}: it cannot tell whether one of a sample's {[part.name for part in images]!r:.300} is the image; "
            'name that first in ext or, if each file is a sample, pass split="last_dot"'
        )
    return pool[0]


def parts_of(owner: str, ext: tuple[str, ...], samples: list[SampleMembers], strict: bool) -> list[Part]:
    """The image, and then the other components: those in ``ext``, or those of the fullest of the first samples."""
    parts = list(map(Part.named, ext))

    def fullness(sample: SampleMembers) -> tuple[bool, bool, int]:
        has_image = any(_is_image(each, strict) for each in sample)
        return has_image, has_image or any(map(_is_array, sample)), len(sample)

    fullest = max(samples[:100], key=fullness)
    if not parts and len(fullest) > _MOST_UNNAMED:
        raise ValueError(
            f"{owner}: {len(fullest):,} files such as {printable(next(iter(fullest.values())).name)} are one sample; "
            'if each is a sample, pass split="last_dot", and otherwise list the components in ext'
        )
    parts = parts or [Part(extension, (extension,)) for extension in sorted(fullest)]
    images = [part for part in parts if all(_is_image(each, strict) for each in part.extensions)]
    if not images and (arrays := [part for part in parts if all(map(_is_array, part.extensions))]):
        parts.remove(array := _the_image(owner, arrays, bool(ext)))
        return [array, *parts]
    if not images and (heard := [part for part in parts if all(map(_is_sound, part.extensions))]):
        parts.remove(sound := _the_image(owner, heard, bool(ext)))
        if not ext and "." not in sound.name:
            unnamed = sorted({each[1:] for each in sounds.EXTENSIONS} - {part.name for part in parts})
            sound = Part("audio", (*sound.extensions, *unnamed))
        return [sound, *parts]
    if not images:
        raise ValueError(
            f"{owner}: one of the components must be an image, such as jpg, a sound or an npy array, got "
            f"{[part.name for part in parts]}; name it in ext"
        )
    image = next((part for part in images if part.extensions[0].endswith(_JPEG)), images[0])
    image = _the_image(owner, images, bool(ext)) if strict else image
    parts.remove(image)
    if not ext and "." not in image.name:
        known = image_files.EXTENSIONS if strict else image_files.BASIC_EXTENSIONS
        named = {part.name for part in parts}
        image = Part("image", (*image.extensions, *(each[1:] for each in sorted(known) if each[1:] not in named)))
    elif image.extensions[0] in _JPEG:
        image = image._replace(extensions=image.extensions + _JPEG)
    return [image, *parts]


def unread_image(sample: SampleMembers, image: Part, members: Sequence[Member | None]) -> str | None:
    """Returns a component that would be lost: an image, or an array if ``image`` is one, that is not in ``members``."""
    unread = (name for name, member in sample.items() if member not in members)
    return next((name for name in unread if _is_image(name) or (_is_array(name) and _is_array(image.name))), None)
