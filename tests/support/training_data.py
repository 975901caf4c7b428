"""A tiny set of every kind of training data."""

import cv2
import numpy as np

from reflectfree.simulation.captures import make_dead_leaves_image
from reflectfree.simulation.dataset import DatasetPaths

FILE_STEMS = (
    "photos/a",
    "photos/b",
    "pairs/1/ambient",
    "pairs/1/flash_only",
    "real_pairs/1/input",
    "real_pairs/1/transmission",
    "rgbd/1/left",
    "rgbd/1/disparity",
)


def write_training_data(directory):
    images = {stem: make_dead_leaves_image(200, 260, seed) for seed, stem in enumerate(FILE_STEMS)}
    for index in range(3):
        frame = np.roll(images["photos/a"], index, 1)
        frame[60:140, 80 + 4 * index : 160 + 4 * index] = images["photos/b"][60:140, 80:160]
        images[f"sequences/1/frame_{index}"] = frame
    for stem, image in images.items():
        (directory / stem).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(directory / f"{stem}.png"), image)
    names = "photos", "pairs", "real_pairs", "rgbd", "sequences"
    return DatasetPaths(*(directory / name for name in names))
