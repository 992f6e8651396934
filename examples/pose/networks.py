"""Networks that are small enough to train in minutes on one core."""

import torch
from torch import nn
from torch.nn import functional


def conv(inputs, outputs, kernel=3, stride=1):
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def doubled(x):
    return functional.interpolate(x, scale_factor=2)


class Trunk(nn.Module):
    """Gives features at strides 4 and 8."""

    def __init__(self, width):
        super().__init__()
        self.to4 = nn.Sequential(conv(3, 16, stride=2), conv(16, 2 * width, stride=2))
        self.to8 = nn.Sequential(conv(2 * width, 3 * width, stride=2), conv(3 * width, 3 * width))
        self.to16 = conv(3 * width, 6 * width, stride=2)
        self.context = nn.Sequential(conv(6 * width, 6 * width), conv(6 * width, 6 * width))
        self.merge = nn.Sequential(conv(9 * width, 4 * width, 1), conv(4 * width, 4 * width))

    def forward(self, x):
        at4 = self.to4(x)
        at8 = self.to8(at4)
        at16 = self.to16(at8)
        return at4, self.merge(torch.cat([at8, doubled(at16 + self.context(at16))], 1))


class SmallPvnet(nn.Module):
    """At stride 4: the logits of background and object, and a direction to each of 9 keypoints."""

    def __init__(self):
        super().__init__()
        self.trunk = Trunk(16)
        self.merge = nn.Sequential(conv(96, 32, 1), conv(32, 32))
        self.mask = nn.Conv2d(32, 2, 1)
        self.directions = nn.Conv2d(32, 18, 1)

    def forward(self, x):
        at4, at8 = self.trunk(x)
        x = self.merge(torch.cat([at4, doubled(at8)], 1))
        return self.mask(x), self.directions(x)


class SmallDetector(nn.Module):
    """A CenterNet at stride 8: a score, and a size and an offset in cells."""

    def __init__(self):
        super().__init__()
        self.trunk = Trunk(8)
        self.score, self.size, self.offset = (nn.Conv2d(32, channels, 1) for channels in (1, 2, 2))
        nn.init.constant_(self.score.bias, -3)
        nn.init.constant_(self.size.bias, 6)

    def forward(self, x):
        _, x = self.trunk(x)
        return self.score(x), self.size(x), self.offset(x)


class Encoder(nn.Module):
    """The paper's, with fewer filters and 32x32 crops. dpuflow's `aae` builder reads its weights."""

    def __init__(self):
        super().__init__()
        shapes = ((3, 32), (32, 64), (64, 64), (64, 64))
        self.convs = nn.ModuleList(nn.Conv2d(*shape, 5, 2) for shape in shapes)
        self.latent = nn.Linear(64 * 2 * 2, 64)

    def forward(self, x):
        for layer in self.convs:
            x = layer(functional.pad(x, (1, 2, 1, 2))).relu()
        return self.latent(x.flatten(1))


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = Encoder()
        self.decoder = nn.Sequential(
            nn.Linear(64, 64 * 4 * 4),
            nn.ReLU(),
            nn.Unflatten(1, (64, 4, 4)),
            nn.Upsample(scale_factor=2),
            conv(64, 48),
            nn.Upsample(scale_factor=2),
            conv(48, 16),
            nn.Conv2d(16, 12, 3, padding=1),
            nn.PixelShuffle(2),
        )

    def forward(self, x):
        return self.decoder(self.encoder(x))
