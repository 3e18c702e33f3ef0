"""Objects in images: reading their annotations, following them through a graph, and matching them to anchors."""
