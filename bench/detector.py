"""A small one-stage detector, in the style of the YOLO family, with random weights.

It has what such exports have: channel splits, pooling pyramids, upsampling, and boxes decoded on a
grid that is computed from the image's size.
"""

import torch
from torch import Tensor, nn

BINS, CLASSES = 16, 20


def conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs, momentum=None), nn.SiLU())


class SplitBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.enter, self.leave = conv(inputs, outputs), conv(3 * half, outputs)
        self.body = nn.Sequential(conv(half, half, 3), conv(half, half, 3))

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = self.enter(x).chunk(2, 1)
        joined: Tensor = self.leave(torch.cat([kept, changed, changed + self.body(changed)], 1))
        return joined


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv(3, 16, 3, 2), conv(16, 32, 3, 2), SplitBlock(32, 32))
        self.down = nn.ModuleList(
            nn.Sequential(conv(width, 2 * width, 3, 2), SplitBlock(2 * width, 2 * width))
            for width in (32, 64, 128)
        )
        self.pool, self.pooled = nn.MaxPool2d(5, 1, 2), conv(3 * 256, 256)
        self.up = nn.ModuleList(SplitBlock(3 * width, width) for width in (128, 64))
        self.heads = nn.ModuleList(
            nn.Sequential(conv(width, 64, 3), nn.Conv2d(64, 4 * BINS + CLASSES, 1))
            for width in (256, 128, 64)
        )

    def forward(self, images: Tensor) -> tuple[Tensor]:
        levels = [self.stem(images)]
        for stage in self.down:
            levels.append(stage(levels[-1]))
        once = self.pool(top := levels.pop())
        maps = [self.pooled(torch.cat([top, once, self.pool(once)], 1))]
        for stage in self.up:
            larger = nn.functional.interpolate(maps[-1], scale_factor=2.0)
            maps.append(stage(torch.cat([larger, levels.pop()], 1)))
        scales = zip(self.heads, maps, (32, 16, 8), strict=True)
        found = [decode(head(x), stride) for head, x, stride in scales]
        return (torch.cat(found, 2),)


def decode(x: Tensor, stride: int) -> Tensor:
    batch, _, height, width = x.shape
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    centres = torch.stack([columns, rows]).view(1, 2, -1) + 0.5
    flat = x.view(batch, 4 * BINS + CLASSES, -1)
    odds = flat[:, : 4 * BINS].view(batch, 4, BINS, -1).transpose(2, 1).softmax(1)
    distances = torch.arange(float(BINS)).view(1, BINS, 1, 1)
    reach = nn.functional.conv2d(odds, distances).view(batch, 4, -1)
    low, high = centres - reach[:, :2], centres + reach[:, 2:]
    boxes = torch.cat([(low + high) / 2, high - low], 1) * stride
    return torch.cat([boxes / 640, flat[:, 4 * BINS :].sigmoid()], 1)


def detector() -> nn.Module:
    """One pass in training mode gives the batch norms real statistics."""
    model = Detector()
    with torch.no_grad():
        model(torch.randn(4, 3, 128, 128))
    return model
