import multiprocessing

import pytest

from tests.cache.kinds import KINDS, params


@pytest.fixture(params=params())
def kind(request):
    if request.node.get_closest_marker("cuda"):
        request.getfixturevalue("cupy")
    return KINDS[request.param]


@pytest.fixture
def root(tmp_path):
    """A cache's folder, with room around it for what might escape."""
    return tmp_path / "outer" / "root"


@pytest.fixture
def cache(kind, root):
    return kind.make(root)


class Children:
    def __init__(self):
        self.started = []

    def start(self, function, *arguments):
        child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
        child.start()
        self.started.append(child)
        return child

    def wait(self, exitcode=0):
        while self.started:
            self.started[-1].join(30)
            assert self.started[-1].exitcode == exitcode
            self.started.pop()

    def run(self, function, *arguments, exitcode=0):
        self.start(function, *arguments)
        self.wait(exitcode)


@pytest.fixture
def children():
    """Forked processes. A failed assertion in one fails ``wait``."""
    children = Children()
    yield children
    for child in children.started:
        child.kill()
        child.join()
