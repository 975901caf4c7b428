"""Photos made from simulated linear RGB, and metrics of a separation against its target."""

import cv2
import numpy as np
import torch

from reflectfree.core.image import Photo
from reflectfree.core.metadata import Exposure
from reflectfree.engines.burst.aligned_burst import AlignedBurst
from reflectfree.isp.color import get_srgb_linearization_lut, linear_to_srgb
from reflectfree.ops.conversion import tensor_to_image
from reflectfree.ops.resample import resize_bilinear
from reflectfree.ops.tone import DEFAULT_CONTRAST, apply_tone_curve
from reflectfree.simulation.captures import AMBIENT_EXPOSURE, Scene, make_dead_leaves_image


def make_raw_photo(image, exposure=AMBIENT_EXPOSURE, name="frame"):
    pixels = (tensor_to_image(image).clip(0, 1) * 65535).round().astype(np.uint16)
    return Photo(name, pixels, exposure=exposure)


def make_raw_photos(images):
    return [make_raw_photo(image, name=f"frame {index}") for index, image in enumerate(images)]


def render_srgb_array(image, contrast=DEFAULT_CONTRAST):
    """Return (H, W, 3) uint8 sRGB with a camera's tone curve."""
    encoded = linear_to_srgb(tensor_to_image(apply_tone_curve(image.clamp(0, 1), contrast)))
    return (255 * encoded + 0.5).astype(np.uint8)


def make_jpeg_photo(image, name="frame", contrast=DEFAULT_CONTRAST):
    """Return a tone-mapped, JPEG-compressed photo without EXIF."""
    data = cv2.imencode(".jpg", render_srgb_array(image, contrast)[..., ::-1].copy())[1]
    pixels = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)
    return Photo(name, pixels, get_srgb_linearization_lut(256), exposure=Exposure())


def make_unrelated_image(seed):
    images = make_dead_leaves_image(288, 384, seed), make_dead_leaves_image(32, 32, 0)
    return Scene.from_srgb(*images, 0.01).transmission


def resize_scene(scene, height, width):
    layers = scene.transmission, scene.reflection
    return Scene(*(resize_bilinear(layer, (height, width)) for layer in layers))


def compute_linear_psnr(linear_rgb, target):
    """Return the sRGB PSNR of an (H, W, 3) linear array against a (1, 3, H, W) linear tensor."""
    error = linear_to_srgb(linear_rgb) - linear_to_srgb(tensor_to_image(target))
    return -10 * np.log10(np.mean(error**2) + 1e-10)


def compute_result_psnr(separation, target):
    return compute_linear_psnr(separation.transmission(), target)


def compute_psnr_gain(separation, target):
    input_psnr = compute_linear_psnr(separation.reference.to_linear_rgb(), target)
    return compute_result_psnr(separation, target) - input_psnr


def get_notice_codes(separation):
    return [notice.code for notice in separation.notices]


def make_static_burst(frames):
    """Return frames as aligned on the transmission, with zero reflection shifts."""
    zeros = torch.zeros_like(frames[:, :2])
    return AlignedBurst(frames, zeros, zeros[:, :1] + 1, len(frames) // 2)


def make_uniform_shifts(like, scale=5):
    """Return (5, 2, H, W) shifts along an arc, zero for the middle frame."""
    path = torch.tensor([[-1.0, -0.3], [-0.5, 0.3], [0, 0], [0.5, 0.4], [1, -0.4]])
    return (scale * path)[..., None, None].expand(-1, -1, *like.shape[2:])
