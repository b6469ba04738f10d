"""Scaled dot-product attention: reading a block by its meaning, and forming the standard node."""
