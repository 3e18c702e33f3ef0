"""Following the objects of a reader's images through a graph, by each node's ``geometry``.

This goes by the graph and not by the plan, and needs no pixels. So fusion and caches cannot change a box, and a window
can be chosen by the boxes before anything is decoded.
"""

import functools
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from arraykit.fields import SAMPLES, Field
from arraykit.ops.core.declaration import Declaration, Draw
from arraykit.ops.core.geometry import IDENTITY, Images, Motion
from arraykit.ops.core.objects import Objects
from arraykit.ops.core.scene import Chooser, Scene
from arraykit.pipeline.graph.nodes import Graph, Node
from arraykit.sources.contracts import Source
from arraykit.sources.randomness import Keys


class Tracked(NamedTuple):
    """The objects of one batch, at each node that they were followed to."""

    objects: Sequence[Objects]
    file_sides: np.ndarray
    """The height and width of each whole image, as the first decoder sees it."""
    scenes: dict[int, Scene]
    """The objects after each node, by the node's id."""
    windows: dict[int, np.ndarray]
    """The windows that were chosen by the boxes, by the id of the node that crops them."""
    draw: Draw
    """The batch's ``draw``, extended so that drawing a chooser gives the windows that it chose."""


def _decodes(step: Declaration) -> TypeGuard[Source]:
    return isinstance(step, Source) and step.decodes


class Routes:
    """The paths through the graph that boxes follow.

    They lead from the reader to the first output that comes from it, and to each node that chooses windows by boxes.
    The constructor raises ``ValueError`` if boxes cannot follow some node on those paths.
    """

    def __init__(self, graph: Graph) -> None:
        self._nodes = {node.id: node for node in graph.nodes}
        self.reader = next(node.id for node in graph.nodes if node.declaration is graph.reader)
        self.scene_of: Callable[[Sequence[Objects]], Scene] = graph.reader.scene
        self._before: dict[int, int] = {}  # for each node that the images reach, the input that they come by
        self.choosers: dict[int, Chooser] = {}
        self._leaders: dict[Chooser, int] = {}  # the first node of each, whose images it chooses by
        for id, step, inputs in graph.nodes:
            if sources := [source for source in inputs if source == self.reader or source in self._before]:
                self._before[id] = sources[0]
            if chooser := step.chooser([self._nodes[source].declaration for source in inputs]):
                self.choosers[id] = chooser
                if self._leaders.setdefault(chooser, id) not in self._before:
                    raise ValueError(f"{step.name}: its first input must be the images that the boxes are of")
        images = [id for id in graph.outputs if id in self._before and self._nodes[id].declaration.gives() in SAMPLES]
        self.end = images[0] if images else self.reader
        """The node whose images the batch's boxes lie on."""
        self.followed = self.leading_to([self.end, *self._leaders.values()])
        for _, step, _ in self.followed.values():
            if step.motion() == Motion.UNKNOWN:
                raise ValueError(
                    f"{step.name}: boxes cannot follow it. They are those of the first output that comes from "
                    f"{graph.reader.name}, so use it only on the way to a later one, or leave it out"
                )

    def leading_to(self, ends: Sequence[int]) -> dict[int, Node]:
        """The nodes on the ways to ``ends``, in the graph's order, each with only the input that the images come by."""
        wanted = set(ends)
        for id, source in reversed(self._before.items()):
            if id in wanted:
                wanted.add(source)
        return {id: self._nodes[id]._replace(inputs=(source,)) for id, source in self._before.items() if id in wanted}

    def choosing_for(self, ids: Container[int]) -> list[int]:
        """The nodes that boxes must be followed to, for the nodes ``ids`` to have their windows."""
        return [self._leaders[chooser] for id, chooser in self.choosers.items() if id in ids]


class Tracker:
    """Follows a batch's objects to the nodes ``ends``. ``fields_of`` gives the fields of some nodes, by their ids."""

    def __init__(
        self, routes: Routes, ends: Sequence[int], fields_of: Callable[[Sequence[int]], Mapping[int, Field]]
    ) -> None:
        self._routes = routes
        self._nodes = list(routes.leading_to(ends).values())
        # For each node that moves pixels, the node that has the field of its images. A decoder's are its own.
        moving = {
            id: id if _decodes(step) else source for id, step, (source,) in self._nodes if step.motion() != Motion.SAME
        }
        fields = fields_of(list(moving.values()))
        self._fields = {id: fields[owner] for id, owner in moving.items()}

    def __call__(self, objects: Sequence[Objects], keys: Keys, draw: Draw) -> Tracked:
        chosen: dict[Any, np.ndarray] = {}

        def draw_or_chosen(given: Any) -> Any:
            return chosen[given] if given in chosen else draw(given)

        scenes = {self._routes.reader: self._routes.scene_of(objects)}
        file_sides = None
        for id, step, (source,) in self._nodes:
            scene = scenes[source]
            steps = list[Declaration]([step])
            if _decodes(step):
                framing = step.framing(objects)
                scene = scene if framing.matrix is IDENTITY else scene.moved(framing)
                file_sides = scene.sides if file_sides is None else file_sides
                steps += filter(None, [step.shrink()])
            windows = None
            if chooser := self._routes.choosers.get(id):
                if chooser not in chosen:
                    chosen[chooser] = chooser.choose(scene, draw)
                windows = chosen[chooser]
                scene = scene.centred_in(windows)
            for each in steps if id in self._fields else ():
                images = Images(self._fields[id], scene.sides, functools.partial(keys.streams, id), windows)
                scene = each.drawn(draw_or_chosen).follow(scene, images)
            scenes[id] = scene
        if file_sides is None:  # nothing is decoded
            file_sides = np.array([each.file_sides[:: -1 if each.file_turns[1] > 4 else 1] for each in objects])
        by_node = {id: chosen[chooser] for id, chooser in self._routes.choosers.items() if chooser in chosen}
        return Tracked(objects, file_sides, scenes, by_node, draw_or_chosen)
