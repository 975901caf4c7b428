"""The unit of work of a batch, and the selection of its inputs from a sequence of photos."""

from collections.abc import Sequence
from dataclasses import dataclass

from reflectfree.batch.discovery import InputFile
from reflectfree.core.options import MAX_FLASH_COUNT, Mode


@dataclass(frozen=True, eq=False)
class Group:
    """Files that belong together. A group with a `mode` and no `error` is a set to process.

    Attributes:
        members: The photos in capture order, or one video.
        inputs: The files that the engine reads, in its order: ambient first for "flash".
        is_bracket: Whether `members` are an exposure bracket, which has no mode.
    """

    members: tuple[InputFile, ...]
    inputs: tuple[InputFile, ...]
    mode: Mode | None = None
    error: str | None = None
    is_bracket: bool = False

    @property
    def files(self) -> list[InputFile]:
        """`members` and the clips of their Live Photos."""
        return [file for member in self.members for file in (member, member.clip) if file]

    @property
    def unused_files(self) -> list[InputFile]:
        inputs = set(self.inputs)
        return [file for file in self.files if file not in inputs]

    @property
    def is_still_burst(self) -> bool:
        """Whether each input is one frame of a burst, as opposed to a source of video frames."""
        return self.mode == "burst" and len(self.members) > 1

    @property
    def default_reference(self) -> InputFile:
        """The reference, unless an option or the engine selects another."""
        return self.inputs[len(self.inputs) // 2 if self.is_still_burst else 0]


def make_lone_group(file: InputFile, error: str | None = None) -> Group:
    return Group((file,), (file,), error=error or file.error)


def make_single_group(members: Sequence[InputFile], reference: InputFile) -> Group:
    return Group(tuple(members), (reference,), "single")


def make_burst_group(members: Sequence[InputFile]) -> Group:
    """Return a burst of stills or, for one member, of its video frames."""
    clip = members[0].clip if len(members) == 1 else None
    inputs = (members[0], clip) if clip else tuple(members)
    return Group(tuple(members), inputs, "burst", _find_error(inputs))


def make_flash_group(members: Sequence[InputFile], ambient: InputFile | None = None) -> Group:
    """Return one ambient photo and up to MAX_FLASH_COUNT flash photos, the nearest in order.

    If the flash flags distinguish `members`, the default `ambient` is the unflagged photo nearest
    to a flagged one. Otherwise it is the first, and the engine corrects a reversed pair.
    """
    indices = {member: index for index, member in enumerate(members)}
    flashes = [member for member in members if member.flash_fired and member is not ambient]
    if ambient is None:
        candidates = [member for member in members if not member.flash_fired]
        ambient = members[0]
        if flashes and candidates:
            ambient = min(candidates, key=lambda x: abs(indices[x] - indices[flashes[0]]))
    flashes = [member for member in flashes or members if member is not ambient]
    nearest = sorted(flashes, key=lambda flash: abs(indices[flash] - indices[ambient]))
    inputs = (ambient, *sorted(nearest[:MAX_FLASH_COUNT], key=indices.__getitem__))
    return Group(tuple(members), inputs, "flash", _find_error(members))


def _find_error(files: Sequence[InputFile]) -> str | None:
    return next((file.error for file in files if file.error), None)
