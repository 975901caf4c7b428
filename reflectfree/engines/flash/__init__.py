"""Reflection removal from an ambient photo and a flash photo (Lei, Jiang and Chen)."""
