"""What TensorRT's parser refuses, by its sources."""

from onnxhone_backends.faults import Faults, squeezes_free_sizes

FAULTS = Faults()
FAULTS.of("Squeeze", "TensorRT needs the axes where a size is free")(squeezes_free_sizes)
