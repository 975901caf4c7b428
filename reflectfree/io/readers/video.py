"""The video reader. PyAV bundles the FFmpeg decoders."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import av
lazy from av.filter import Graph

from reflectfree.core.image import Photo
from reflectfree.errors import InputError
from reflectfree.io.header import StoredHeader
from reflectfree.io.metadata import build_metadata
from reflectfree.io.readers.raster import samples_to_photo
from reflectfree.io.readers.video_metadata import convert_video_metadata
from reflectfree.io.readers.video_sampling import select_frames
from reflectfree.isp.resize import get_reduced_shape
from reflectfree.isp.transfer_functions import UNSPECIFIED, resolve_color_encoding

# Containers only: a playlist with a video suffix could make FFmpeg open other files or URLs.
_CONTAINER_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts", "protocol_whitelist": "none"}
# The signs of the display matrix's (a, b, c, d) -> EXIF orientation.
_DISPLAY_MATRIX_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
_BT709_MATRIX = 1
_MIN_HD_WIDTH, _MAX_SD_HEIGHT = 1280, 576
_MAX_SAMPLE_ASPECT_RATIO = 4


class VideoReader:
    """Reads the video file `path`, or the clip at the offsets `byte_range` inside a Motion Photo.

    PyAV exposes the rotation only on frames, so reading the header decodes the first frame.
    """

    def __init__(self, path: Path, byte_range: tuple[int, int] | None = None) -> None:
        self._path, self._byte_range = path, byte_range
        with self._open_stream() as stream:
            codec = stream.codec_context
            self._encoding = resolve_color_encoding(None, codec.color_primaries, codec.color_trc)
            aspect_ratio = float(stream.sample_aspect_ratio or 1)
            if not 1 / _MAX_SAMPLE_ASPECT_RATIO <= aspect_ratio <= _MAX_SAMPLE_ASPECT_RATIO:
                aspect_ratio = 1
            header = StoredHeader(
                path,
                "video",
                path.suffix[1:].upper() or "video",
                round(codec.width * aspect_ratio),
                codec.height,
                1,
                convert_video_metadata(stream.container.metadata),
                self._encoding.name,
            )
            self._first_frame = next(stream.container.decode(stream))
        self.header = replace(header, orientation=_get_orientation(self._first_frame))

    def decode_photo(self, reduction: int) -> Photo:
        raise InputError(
            f"{self._path}: this is a video, not a photo; pass it alone to reflectfree burst"
        )

    def decode_thumbnail(self, max_side: int) -> np.ndarray:
        reduction = max(1, max(self.header.width, self.header.height) // max_side)
        return self._convert_to_rgb(self._first_frame, reduction, "rgb24")

    def decode_frames(self, frame_count: int, reduction: int) -> list[Photo]:
        """Return up to `frame_count` progressive frames with square pixels, in temporal order."""
        with self._open_stream() as stream:
            _check_index(stream)
            frames = select_frames(stream, frame_count)
        metadata = build_metadata(self.header.exif, self._path)
        photos = []
        while frames:
            index, frame = frames.pop(0)
            pixel_format = "rgb48le" if frame.format.components[0].bits > 8 else "rgb24"
            photo = samples_to_photo(
                self._convert_to_rgb(frame, reduction, pixel_format),
                f"{self._path.name} frame {index + 1}",
                self._encoding.profile,
                transfer=self._encoding.transfer,
            )
            photos.append(replace(photo, orientation=self.header.orientation, metadata=metadata))
        return photos

    def _convert_to_rgb(self, frame: Any, reduction: int, pixel_format: str) -> np.ndarray:
        """Return an av.VideoFrame as (H, W, 3) full-range RGB, downscaled by `reduction`."""
        if frame.interlaced_frame:
            frame = _deinterlace_frame(frame)
        is_hd = frame.width >= _MIN_HD_WIDTH or frame.height > _MAX_SD_HEIGHT
        if frame.colorspace == UNSPECIFIED and is_hd:  # swscale would assume BT.601
            frame.colorspace = _BT709_MATRIX
        height, width = get_reduced_shape((self.header.height, self.header.width), reduction)
        interpolation = "AREA" if reduction > 1 else "BICUBIC"
        return frame.to_ndarray(
            width=width, height=height, format=pixel_format, interpolation=interpolation
        )

    @contextmanager
    def _open_stream(self) -> Iterator[Any]:
        path = self._path
        with path.open("rb") as file:
            source: Any = file
            if self._byte_range:
                start, end = self._byte_range
                file.seek(start)
                source = io.BytesIO(file.read(end - start))
            with _open_container(path, source) as container:
                if not container.streams.video:
                    raise InputError(f"{path}: the file has no video stream; pass a video clip")
                stream = container.streams.best("video") or container.streams.video[0]
                if stream.codec_context is None:
                    raise InputError(
                        f"{path}: the video codec is not supported; transcode it to H.264 or HEVC"
                    )
                yield stream


def _open_container(path: Path, source: Any) -> Any:
    try:
        return av.open(source, "r", container_options=_CONTAINER_OPTIONS)
    except av.ArgumentError as error:  # the container is not in the whitelist
        raise InputError(
            f"{path}: the container format is not supported; use MOV, MP4, MKV, WebM, AVI or MTS"
        ) from error


def _check_index(stream: Any) -> None:
    """Raise EOFError if the container's index points past the end of the file."""
    entries = stream.index_entries
    if len(entries) and entries[-1].pos + entries[-1].size > stream.container.size > 0:
        raise EOFError("the video data extends past the end of the file")


def _deinterlace_frame(frame: Any) -> Any:
    """Interpolate the first field to a frame. A temporal filter would mix in other viewpoints."""
    graph = Graph()
    graph.link_nodes(
        graph.add_buffer(
            width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
        ),
        graph.add("estdif", "mode=frame"),
        graph.add("buffersink"),
    ).configure()
    graph.vpush(frame)
    graph.vpush(None)
    return graph.vpull()


def _get_orientation(frame: Any) -> int:
    display_matrix = frame.side_data.get("DISPLAYMATRIX")
    if display_matrix is None:
        return 1
    a, b, c, d = np.sign(np.frombuffer(bytes(display_matrix), np.int32)[[0, 1, 3, 4]]).tolist()
    return _DISPLAY_MATRIX_ORIENTATIONS.get((a, b, c, d), 1)
