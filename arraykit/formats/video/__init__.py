"""Clips from video files and from folders of frames. ``docs/video.md`` is their guide."""
