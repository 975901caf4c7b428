"""Reflection removal from a handheld burst (Prasad et al., with a two-layer solver)."""
