"""The frozen DINOv2 ViT-S/14 backbone (Oquab et al. 2023), evaluated from its published weights."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from reflectfree.models.device import make_autocast
from reflectfree.ops.encoding import linear_to_sqrt

PATCH_SIZE = 14
EMBEDDING_WIDTH = 384
HEAD_COUNT = 6
POSITION_GRID_SIDE = 37
OUTPUT_BLOCKS = (2, 5, 8, 11)
TOKEN_CHANNELS = EMBEDDING_WIDTH * len(OUTPUT_BLOCKS)
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MIN_PIXELS_PER_TOKEN = 20**2
MIN_TOKEN_COUNT, MAX_TOKEN_COUNT = 144, 384


class Backbone:
    """Semantic features of an image. The weights are plain tensors, as they are never trained."""

    def __init__(self, path: Path, device: torch.device) -> None:
        self._weights = {key: x.to(device, torch.float32) for key, x in load_file(path).items()}

    @torch.no_grad()
    def compute_tokens(self, linear_rgb: Tensor) -> Tensor:
        """Return the layer-normalized patch tokens of `OUTPUT_BLOCKS`.

        Args:
            linear_rgb: (N, 3, H, W) at the normalized exposure.

        Returns:
            (N, TOKEN_CHANNELS, h, w), a grid that covers the image.
        """
        grid_size = select_token_grid(*linear_rgb.shape[2:])
        input_size = [PATCH_SIZE * side for side in grid_size]
        image = F.interpolate(
            linear_to_sqrt(linear_rgb).clamp_max(1), input_size, mode="bilinear", antialias=True
        )
        mean, std = image.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
        outputs = []
        with make_autocast(image.device):
            tokens = self._embed_patches((image - mean) / std)
            for index in range(OUTPUT_BLOCKS[-1] + 1):
                tokens = self._apply_block(tokens, f"encoder.layer.{index}")
                if index in OUTPUT_BLOCKS:
                    outputs.append(F.layer_norm(tokens[:, 1:], (EMBEDDING_WIDTH,)))
        return torch.cat(outputs, 2).float().mT.unflatten(2, grid_size)

    def _embed_patches(self, image: Tensor) -> Tensor:
        """Return (N, 1 + h * w, EMBEDDING_WIDTH) tokens; the first is the class token."""
        projection = self._get_parameters("embeddings.patch_embeddings.projection")
        patches = F.conv2d(image, *projection, stride=PATCH_SIZE)
        positions = self._weights["embeddings.position_embeddings"]
        position_grid = positions[:, 1:].mT.unflatten(2, (POSITION_GRID_SIDE, POSITION_GRID_SIDE))
        patches = patches + F.interpolate(position_grid, patches.shape[2:], mode="bicubic")
        class_token = self._weights["embeddings.cls_token"] + positions[:, :1]
        return torch.cat([class_token.expand(len(image), -1, -1), patches.flatten(2).mT], 1)

    def _apply_block(self, tokens: Tensor, prefix: str) -> Tensor:
        def apply_linear(x: Tensor, name: str) -> Tensor:
            return F.linear(x, *self._get_parameters(f"{prefix}.{name}"))

        def apply_norm(x: Tensor, name: str) -> Tensor:
            parameters = self._get_parameters(f"{prefix}.{name}")
            return F.layer_norm(x, (EMBEDDING_WIDTH,), *parameters, eps=1e-6)

        normalized = apply_norm(tokens, "norm1")
        query, key, value = (
            apply_linear(normalized, f"attention.attention.{name}")
            .unflatten(2, (HEAD_COUNT, -1))
            .transpose(1, 2)
            for name in ("query", "key", "value")
        )
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        update = apply_linear(attended, "attention.output.dense")
        tokens = tokens + update * self._weights[f"{prefix}.layer_scale1.lambda1"]
        hidden = F.gelu(apply_linear(apply_norm(tokens, "norm2"), "mlp.fc1"))
        update = apply_linear(hidden, "mlp.fc2")
        return tokens + update * self._weights[f"{prefix}.layer_scale2.lambda1"]

    def _get_parameters(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]


def select_token_grid(height: int, width: int) -> tuple[int, int]:
    """Return the (rows, columns) of a token grid with about the image's aspect ratio."""
    count = min(max(height * width / MIN_PIXELS_PER_TOKEN, MIN_TOKEN_COUNT), MAX_TOKEN_COUNT)
    rows = min(max(round((count * height / width) ** 0.5), 1), int(count))
    return rows, round(count / rows)
