"""Selection of sharp, evenly spaced frames from a PyAV video stream.

Frames are located by presentation time, never by packet count: field-coded H.264 has two packets
per frame, and phones record at a variable frame rate.
"""

from collections.abc import Iterator
from typing import Any

import cv2
lazy import av

MAX_SPAN_SECONDS = 6.0  # a handheld camera drifts too far in a longer span
_CANDIDATE_FRACTION = 0.6  # of each segment, around its center; keeps the selected frames apart
_SHARPNESS_MAX_SIDE = 960
_DEFAULT_FRAME_RATE = 30


def select_frames(stream: Any, frame_count: int) -> list[tuple[int, Any]]:
    """Return (frame index, av.VideoFrame) of the sharpest frame of each of `frame_count` segments.

    The segments divide the central MAX_SPAN_SECONDS of the clip equally. A segment without a frame
    is omitted. Only the selected frames are held in memory.
    """
    frame_period = 1 / float(stream.average_rate or stream.guessed_rate or _DEFAULT_FRAME_RATE)
    clip_start, duration = _get_time_range(stream, frame_period)
    span = min(duration, max(MAX_SPAN_SECONDS, frame_count * frame_period))
    span_start = clip_start + (duration - span) / 2
    selected: dict[int, tuple[float, int, Any]] = {}
    stream.codec_context.thread_type = "AUTO"
    for time, frame in _decode_from(stream, span_start, frame_period, span < duration):
        position = (time + frame_period / 2 - span_start) / span * frame_count
        if position >= frame_count and selected:
            break
        if position < 0 or frame.is_corrupt or frame.decode_error_flags:
            continue
        segment, center_distance = int(position), abs(position % 1 - 0.5)
        # Sharpness is not negative, so an off-center frame is only a fallback.
        is_candidate = center_distance <= _CANDIDATE_FRACTION / 2 + 0.5 * frame_period / span
        score = compute_frame_sharpness(frame) if is_candidate else -center_distance
        if segment not in selected or score > selected[segment][0]:
            selected[segment] = score, round((time - clip_start) / frame_period), frame
    if not selected:
        raise EOFError("no frame could be decoded")
    return [selected[segment][1:] for segment in sorted(selected)]


def compute_frame_sharpness(frame: Any) -> float:
    """Return the standard deviation of the Laplacian of an av.VideoFrame's reduced luma."""
    scale = min(1, _SHARPNESS_MAX_SIDE / max(frame.width, frame.height))
    width, height = (max(1, round(side * scale)) for side in (frame.width, frame.height))
    if frame.interlaced_frame:  # one field, or combing would count as detail
        luma = frame.to_ndarray(width=width, height=frame.height, format="gray")[::2]
    else:
        luma = frame.to_ndarray(width=width, height=height, format="gray")
    return float(cv2.meanStdDev(cv2.Laplacian(luma, cv2.CV_16S, ksize=3))[1].item())


def _get_time_range(stream: Any, frame_period: float) -> tuple[float, float]:
    """Return the start time and the duration in seconds. Without a stated duration, demux."""
    time_base = float(stream.time_base)
    if stream.duration and stream.duration > 0:
        return (stream.start_time or 0) * time_base, stream.duration * time_base
    packets = stream.container.demux(stream)
    times = [packet.pts * time_base for packet in packets if packet.pts is not None]
    if not times:
        raise EOFError("the video stream has no frames")
    stream.container.seek(0)
    return min(times), max(times) - min(times) + frame_period


def _decode_from(
    stream: Any, start_time: float, frame_period: float, should_seek: bool
) -> Iterator[tuple[float, Any]]:
    """Yield (time in seconds, frame) from the last keyframe at or before `start_time`."""
    container, time_base = stream.container, float(stream.time_base)
    # A seek in MPEG-TS does not stop at a keyframe, so packets are skipped there instead.
    if should_seek and "mpegts" not in container.format.name:
        container.seek(int(start_time / time_base), stream=stream)
    pending_packets: list[Any] = []
    time = start_time - frame_period
    for packet in container.demux(stream):
        is_before_start = packet.pts is not None and packet.pts * time_base < start_time
        if is_before_start and packet.is_keyframe:
            pending_packets.clear()
        pending_packets.append(packet)
        if packet.size and (is_before_start or packet.pts is None) and should_seek:
            continue
        for frame in _decode_packets(pending_packets):
            timestamp = frame.best_effort_timestamp
            time = time + frame_period if timestamp is None else timestamp * time_base
            yield time, frame
        pending_packets.clear()
        should_seek = False


def _decode_packets(packets: list[Any]) -> Iterator[Any]:
    """Decode `packets`, skipping those that reference frames before an open-GOP keyframe."""
    for packet in packets:
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            if packet is packets[-1]:
                raise
