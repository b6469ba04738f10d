"""The `demand` pack: it computes only the part of a value that is read."""
