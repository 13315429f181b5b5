"""Episodes side by side, as a GIF or a video."""

import contextlib
import functools
import io
import itertools
import math
import mmap
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image, ImageChops, ImageDraw

from plrjax._core.errors import blaming, needing
from plrjax.runs.storage import outputs
from plrjax.saving import files

SUFFIXES = (".gif", ".mp4")
_MARK = "Made by plrjax watch"  # A comment that tells our films from the user's own files.
_UNCHANGED = 255  # The transparent colour of a GIF's frame.
_SIDE, _CAPTION, _GAP = 320, 16, 4  # In pixels.
_LAST_FRAME_SECONDS = 1

_Size = tuple[int, int]  # Pixels across and down.


def check(path: Path) -> None:
    """Raises now, before any episode is played, if a film could not be written to ``path``."""
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"out must end in {' or '.join(SUFFIXES)}, got {str(path)!r}")
    if path.suffix.lower() == ".mp4":
        with blaming("out", str(path)), needing("video"):
            import imageio_ffmpeg  # noqa: F401
    outputs.check_writable(path.parent)
    if not _is_free(path):
        raise outputs.would_overwrite(path, "watch")


def default_path(folder: Path) -> Path:
    """Returns the first of ``watch.gif``, ``watch-2.gif``, ... that is not the user's own file."""
    names = (f"watch-{i}.gif" if i > 1 else "watch.gif" for i in itertools.count(1))
    return next(filter(_is_free, (folder / name for name in names)))


def _is_free(path: Path) -> bool:
    """Returns whether the path is unused, or holds a film that ``watch`` made."""
    return not os.path.lexists(path) or (not path.is_symlink() and _has_mark(path))


def _has_mark(path: Path) -> bool:
    if not (path.is_file() and path.stat().st_size):
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        search = data.find if data[:3] == b"GIF" else data.rfind  # A video's mark is at its end.
        return search(_MARK.encode()) >= 0


def picture(drawn: Any, caption: str) -> Image.Image:
    """Scales a renderer's image or figure to 320 pixels on its longer side, and adds a caption."""
    if hasattr(drawn, "savefig"):
        from matplotlib import pyplot

        drawn.savefig(buffer := io.BytesIO(), format="png", dpi=_SIDE / drawn.get_figwidth())
        pyplot.close(drawn)
        drawn = Image.open(buffer)
    pixels = np.asarray(drawn)
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)) or not pixels.size:
        got = f"the shape {pixels.shape}" if pixels.ndim else f"a {type(drawn).__name__}"
        raise TypeError(f"render must give an image of [height, width, 3] or a figure, got {got}")
    is_unit = pixels.dtype.kind in "fb" and pixels.max() <= 1
    pixels = np.clip(pixels * 255.0 if is_unit else pixels, 0, 255).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).convert("RGB")
    zoom = _SIDE / max(image.size)
    width, height = (max(round(zoom * side), 1) for side in image.size)
    method = Image.Resampling.NEAREST if zoom > 1 else Image.Resampling.LANCZOS
    tile = Image.new("RGB", (width, height + _CAPTION), "white")
    tile.paste(image.resize((width, height), method), (0, _CAPTION))
    ImageDraw.Draw(tile).text((2, 2), caption, fill="black")
    return tile


def write(path: Path, moments: Iterable[list[Image.Image]], fps: float) -> None:
    """Writes each frame as it comes, so memory does not grow with the film's length.

    Args:
        path: A ``.gif`` or ``.mp4`` file.
        moments: For each frame, a picture of each episode.
        fps: Frames a second.
    """
    frames = _frames(moments, round(_LAST_FRAME_SECONDS * fps))
    first = next(frames)  # A renderer that fails at once leaves no folder behind.
    encode = _write_gif if path.suffix.lower() == ".gif" else _write_video
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path) as (partial,):
        encode(partial, first.size, itertools.chain([first], frames), fps)


def _frames(moments: Iterable[list[Image.Image]], num_repeats: int) -> Iterator[Image.Image]:
    """Lays each moment's pictures out in a grid sized for the first, and repeats the last grid."""
    for t, tiles in enumerate(moments):
        if t == 0:
            width, height = np.max([tile.size for tile in tiles], axis=0).tolist()
            columns = math.ceil(math.sqrt(len(tiles)))
            size = (width + _GAP) * columns, (height + _GAP) * math.ceil(len(tiles) / columns)
        frame = Image.new("RGB", [-(-x // 16) * 16 for x in size], "white")  # As codecs need.
        for i, tile in enumerate(tiles):
            tile.thumbnail((width, height))
            frame.paste(tile, (i % columns * (width + _GAP), i // columns * (height + _GAP)))
        yield frame
    yield from itertools.repeat(frame, num_repeats)


def _write_gif(path: Path, size: _Size, frames: Iterable[Image.Image], fps: float) -> None:
    """Writes a GIF one frame at a time, since Pillow's ``save`` would hold all frames at once."""
    header, _ = GifImagePlugin.getheader(Image.new("P", size), info={"loop": 0, "comment": _MARK})
    with path.open("wb") as file:
        file.writelines(header)
        previous = None
        for frame, repeats in itertools.groupby(frames):
            patch, corner = _changes(previous, frame)
            see_through: dict[str, Any] = {} if previous is None else {"transparency": _UNCHANGED}
            chunks = GifImagePlugin.getdata(
                patch,
                corner,
                duration=1000 / fps * sum(1 for _ in repeats),
                disposal=1,  # The frame stays under the next one.
                include_color_table=True,
                **see_through,
            )
            file.writelines(chunks)
            chunks.clear()  # Pillow's own reference would last until the next full collection.
            previous = frame
        file.write(b";")


def _changes(previous: Image.Image | None, frame: Image.Image) -> tuple[Image.Image, _Size]:
    """Returns the part of a frame that has changed, in a GIF's colours, and its top left corner."""
    difference = ImageChops.difference(previous or frame, frame)
    box = difference.getbbox() or (0, 0, *frame.size)
    patch = frame.crop(box).quantize(_UNCHANGED)
    patch.putpalette(bytes(patch.getpalette() or ()).ljust(3 * 256, b"\0"))
    if previous is not None:
        largest = functools.reduce(ImageChops.lighter, difference.crop(box).split())
        patch.paste(_UNCHANGED, mask=largest.point(lambda x: 255 * (x == 0), "1"))
    return patch, box[:2]


def _write_video(path: Path, size: _Size, frames: Iterable[Image.Image], fps: float) -> None:
    import imageio_ffmpeg

    options = ["-f", "mp4", "-metadata", f"comment={_MARK}"]
    writer = imageio_ffmpeg.write_frames(str(path.absolute()), size, fps=fps, output_params=options)
    with contextlib.closing(writer):
        writer.send(None)
        for frame in frames:
            writer.send(frame.tobytes())
    if not _has_mark(path):  # The writer does not look at ffmpeg's exit status.
        raise OSError(f"ffmpeg could not finish the video in {path.parent}")
