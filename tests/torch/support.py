import torch

import insitu.torch  # noqa: F401


def strictly(function, dynamic=None, **options):
    options = {"strict": True, **options}
    return torch.compile(
        function, backend="insitu", fullgraph=True, dynamic=dynamic, options=options
    )


def assert_close(have, want, tolerance=1e-4):
    torch.testing.assert_close(have, want, rtol=tolerance, atol=tolerance, equal_nan=True)


def small_network():
    nn = torch.nn
    layers = [
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
    ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 64), nn.GELU()).eval()


class Wrapped(torch.nn.Module):
    """A function as a module to export. Its inputs are `arguments_0`, `arguments_1` and so on."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)
