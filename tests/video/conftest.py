import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """A folder of four videos in two classes, and each one's frames by its name. Tests must not change them."""
    from tests.video.files import decoded, write

    root = tmp_path_factory.mktemp("videos")
    write(root / "run/a.mp4", 30)
    write(root / "run/b.mkv", 22, size=(48, 40))
    write(root / "swim/c.avi", 17, "mpeg4")
    write(root / "swim/d.webm", 25, "libvpx")
    return root, {str(path.relative_to(root)): decoded(path) for path in sorted(root.glob("*/*"))}


@pytest.fixture(scope="session")
def frame_folders(tmp_path_factory):
    """As ``videos``, with folders of frames whose numbers have no leading zeros."""
    from tests.video.files import scene

    root, frames = tmp_path_factory.mktemp("frames"), {}
    for name, count, extension in (("run/a", 12, "jpg"), ("swim/b.mp4", 11, "png")):
        (root / name).mkdir(parents=True)
        paths = [root / name / f"frame {at}.{extension}" for at in range(count)]
        for path, pixels in zip(paths, scene(count), strict=True):
            Image.fromarray(pixels).save(path)
        frames[name] = np.stack([Image.open(path) for path in paths])
    return root, frames
