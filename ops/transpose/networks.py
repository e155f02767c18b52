"""The transposes of well-known networks, for `bench --sweep`. `OPEN` is the batch."""

from oprun.core.tensors import OPEN, Shape
from oprun.sampling import Workload


def _layer(name: str, shape: Shape, *axis: int) -> Workload:
    return Workload(name, shape, {"axis": list(axis)})


LAYERS = (
    _layer("rgb-to-planes", (OPEN, 224, 224, 3), 0, 3, 1, 2),
    _layer("rgba-to-planes", (OPEN, 512, 512, 4), 0, 3, 1, 2),
    _layer("planes-to-rgb", (OPEN, 3, 416, 416), 0, 2, 3, 1),
    _layer("video-to-planes", (OPEN, 16, 112, 112, 3), 0, 4, 1, 2, 3),
    _layer("convnext-to-nchw", (OPEN, 56, 56, 96), 0, 3, 1, 2),
    _layer("ssd-boxes", (OPEN, 24, 19, 19), 0, 2, 3, 1),
    _layer("yolo-head", (OPEN, 3, 85, 40, 40), 0, 1, 3, 4, 2),
    _layer("rpn-anchors", (OPEN, 38, 50, 9, 4), 0, 3, 1, 2, 4),
    _layer("shufflenet-shuffle", (OPEN, 2, 116, 14, 14), 0, 2, 1, 3, 4),
    _layer("edsr-pixel-shuffle", (OPEN, 64, 2, 2, 48, 48), 0, 1, 4, 2, 5, 3),
    _layer("vit-tokens", (OPEN, 768, 196), 0, 2, 1),
    _layer("vit-patches", (OPEN, 3, 14, 16, 14, 16), 0, 2, 4, 3, 5, 1),
    _layer("vit-qkv", (OPEN, 197, 3, 12, 64), 2, 0, 3, 1, 4),
    _layer("swin-windows", (OPEN, 8, 7, 8, 7, 96), 0, 1, 3, 2, 4, 5),
    _layer("bert-heads", (OPEN, 128, 12, 64), 0, 2, 1, 3),
    _layer("bert-keys", (OPEN, 12, 512, 64), 0, 1, 3, 2),
    _layer("stft-frames", (OPEN, 257, 401, 2), 0, 2, 1, 3),
    _layer("skeleton-joints", (OPEN, 300, 25, 3), 0, 2, 1, 3),
    _layer("lstm-time-major", (OPEN, 35, 650), 1, 0, 2),
    _layer("gpt2-linear-weight", (768, 3072), 1, 0),
    _layer("resnet-conv-weight", (512, 512, 3, 3), 2, 3, 1, 0),
    _layer("c3d-weight-reversed", (256, 256, 3, 3, 3), 4, 3, 2, 1, 0),
    _layer("mri-reversed", (OPEN, 4, 40, 48, 48), 4, 3, 2, 1, 0),
)
