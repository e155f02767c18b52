"""The pools and maxouts of well-known networks, for `bench --sweep`. `OPEN` is the batch."""

from typing import Any

from oprun.core.tensors import OPEN
from oprun.sampling import Workload

from .sample_windows import sliding

_MAX, _AVG = {"pooling_type": "max"}, {"pooling_type": "avg"}
_CEIL, _NHWC, _NDHWC = {"ceil_mode": True}, {"data_format": "NHWC"}, {"data_format": "NDHWC"}
_GLOBAL = {"kernel_size": [1, 1], "global_pooling": True}


def _uneven(sizes: list[int], strides: list[int], paddings: list[int]) -> dict[str, Any]:
    return {"kernel_size": sizes, "strides": strides, "paddings": paddings}


def _adaptive(*sizes: int) -> dict[str, Any]:
    return {"kernel_size": list(sizes), "adaptive": True}


LAYERS = {
    "pool2d": (
        Workload("lenet-pool1", (OPEN, 20, 24, 24), _MAX | sliding(2, 2, 0)),
        Workload("alexnet-pool1", (OPEN, 96, 55, 55), _MAX | sliding(3, 2, 0)),
        Workload("alexnet-pool5", (OPEN, 256, 13, 13), _MAX | sliding(3, 2, 0)),
        Workload("vgg-pool1", (OPEN, 64, 224, 224), _MAX | sliding(2, 2, 0)),
        Workload("vgg-pool5", (OPEN, 512, 14, 14), _MAX | sliding(2, 2, 0)),
        Workload("squeezenet-pool1", (OPEN, 64, 111, 111), _MAX | sliding(3, 2, 0) | _CEIL),
        Workload("googlenet-3a", (OPEN, 192, 28, 28), _MAX | sliding(3, 1, 1)),
        Workload("googlenet-5a", (OPEN, 832, 7, 7), _MAX | sliding(3, 1, 1)),
        Workload("googlenet-aux", (OPEN, 512, 14, 14), _AVG | sliding(5, 3, 0)),
        Workload("inception3-5c", (OPEN, 256, 35, 35), _AVG | sliding(3, 1, 1)),
        Workload("inception3-6b-nhwc", (OPEN, 17, 17, 768), _AVG | sliding(3, 1, 1) | _NHWC),
        Workload("inception3-stem-nhwc", (OPEN, 147, 147, 64), _MAX | sliding(3, 2, 0) | _NHWC),
        Workload("densenet-transition", (OPEN, 128, 56, 56), _AVG | sliding(2, 2, 0)),
        Workload("shufflenet-shortcut", (OPEN, 240, 28, 28), _AVG | sliding(3, 2, 1)),
        Workload("poolformer-mixer", (OPEN, 64, 56, 56), _AVG | sliding(3, 1, 1)),
        Workload("yolov5-sppf", (OPEN, 256, 20, 20), _MAX | sliding(5, 1, 2)),
        Workload("yolov3-spp13", (OPEN, 512, 19, 19), _MAX | sliding(13, 1, 6)),
        Workload("centernet-peaks", (OPEN, 80, 128, 128), _MAX | sliding(3, 1, 1)),
        Workload("crnn-pool3", (OPEN, 256, 8, 25), _MAX | _uneven([2, 2], [2, 1], [0, 1])),
        Workload("unet-down-nhwc", (OPEN, 128, 128, 128), _MAX | sliding(2, 2, 0) | _NHWC),
        Workload("pix2pixhd-image-nhwc", (OPEN, 256, 512, 3), _AVG | sliding(3, 2, 1) | _NHWC),
        Workload("efficientnet-se", (OPEN, 144, 56, 56), _AVG | _GLOBAL),
        Workload("mobilenet-head-nhwc", (OPEN, 7, 7, 1280), _AVG | _GLOBAL | _NHWC),
        Workload("cbam-max", (OPEN, 64, 56, 56), _MAX | _GLOBAL),
        Workload("pspnet-6x6", (OPEN, 2048, 60, 60), _AVG | _adaptive(6, 6)),
        Workload("upernet-3x3", (OPEN, 768, 16, 16), _AVG | _adaptive(3, 3)),
    ),
    "pool3d": (
        Workload("c3d-pool2", (OPEN, 128, 16, 56, 56), _MAX | sliding(2, 2, 0, rank=3)),
        Workload("i3d-4b", (OPEN, 480, 8, 14, 14), _MAX | sliding(3, 1, 1, rank=3)),
        Workload(
            "slowfast-stem",
            (OPEN, 8, 32, 112, 112),
            _MAX | _uneven([1, 3, 3], [1, 2, 2], [0, 1, 1]),
        ),
        Workload(
            "unet3d-down-ndhwc", (OPEN, 32, 32, 32, 64), _MAX | sliding(2, 2, 0, rank=3) | _NDHWC
        ),
        Workload("r3d-head", (OPEN, 512, 2, 7, 7), _AVG | _adaptive(1, 1, 1)),
    ),
    "max_pool2d_with_index": (
        Workload("segnet-pool2", (OPEN, 128, 180, 240), sliding(2, 2, 0)),
        Workload("deconvnet-pool4", (OPEN, 512, 28, 28), sliding(2, 2, 0)),
        Workload("enet-down", (OPEN, 64, 128, 128), sliding(3, 2, 1)),
    ),
    "max_pool3d_with_index": (
        Workload("segnet3d-pool", (OPEN, 32, 32, 64, 64), sliding(2, 2, 0, rank=3)),
    ),
    "maxout": (
        Workload("lightcnn-mfm", (OPEN, 192, 64, 64), {"groups": 2, "axis": 1}),
        Workload("maxout-cifar", (OPEN, 384, 7, 7), {"groups": 2, "axis": 1}),
        Workload("maxout-cifar-nhwc", (OPEN, 15, 15, 384), {"groups": 2, "axis": -1}),
    ),
}
