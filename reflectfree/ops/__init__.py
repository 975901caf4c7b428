"""Operations on (N, C, H, W) tensors."""
