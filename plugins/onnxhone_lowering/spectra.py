"""The short-time Fourier transform as a convolution."""

import numpy as np

from onnxhone import Priority, op, prefer, require, rule
from onnxhone.captures import Constant, Floating, Tensor

_LONGEST_FRAME = 2048  # The kernels take 17 MB there, and grow with its square.


@rule(
    lambda x, step, onesided, window=None, length=None: op.STFT(
        x, step, window, length, onesided=onesided
    ),
    priority=Priority.LOWER,
    min_opset=17,
    assumes="finite",
    examples="""g (float[1,4,1] x) => (y) <int64 step = {2}, float[2] w = {1, 0.5}>
    { y = STFT(x, step, w) }""",
)
def stft_as_conv(
    x: Floating, step: Constant, window: Constant | None, length: Constant | None, onesided: int
) -> Tensor:
    """STFT(x) = Conv(x, the window times each cosine and sine), for a real signal"""
    require(x.rank == 2 or (x.rank == 3 and x.shape[2] == 1), "the signal may be complex")
    require(window is not None or length is not None, "the frames have no length")
    require(window is None or np.isfinite(window).all(), "the window is not finite")
    size = len(window) if window is not None else int(np.asarray(length).item())
    prefer(0 < size <= _LONGEST_FRAME, "the frames are long")
    bins = size // 2 + 1 if onesided else size
    turns = np.outer(np.arange(bins), np.arange(size)) % size / size
    waves = np.stack([np.cos(2 * np.pi * turns), -np.sin(2 * np.pi * turns)], axis=1)
    # What should be 0 must be, since the sign of a part decides a phase.
    waves[np.abs(waves) < 1e-12] = 0
    kernels = (waves * (1 if window is None else window)).reshape(2 * bins, 1, size)
    signal = op.Transpose(x, perm=[0, 2, 1]) if x.rank == 3 else op.Unsqueeze(x, axes=[1])
    frames = op.Conv(
        signal, kernels.astype(x.dtype.numpy()), kernel_shape=[size], strides=[step.item()]
    )
    return op.Reshape(op.Transpose(frames, perm=[0, 2, 1]), [0, 0, bins, 2])
