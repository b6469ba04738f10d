"""The engine in the loop: running a result there, locating a fault, and mending it."""
