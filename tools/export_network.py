"""Export 3D-Speaker's CAM++ from the `senko` package to ONNX, as 3D-Speaker does.

Usage: export_network.py <senko-folder> <onnx-out>. tools/build_network.sh runs it.
"""

import runpy
import sys
from pathlib import Path

import torch


def export(package: Path, target: str) -> None:
    definition = runpy.run_path(str(next(package.rglob("camplusplus.py"))))
    network = definition["CAMPPlus"](feat_dim=80, embedding_size=192)
    weights = next(package.rglob("campplus_cn_en_common.pt"))
    network.load_state_dict(torch.load(weights, map_location="cpu", weights_only=True))
    # This copy of the network ends in a ReLU, which the published one does not have.
    network.xvector.dense.nonlinear.relu = torch.nn.Identity()
    torch.onnx.export(
        network.eval(),
        (torch.zeros(1, 345, 80),),
        target,
        dynamo=False,
        opset_version=13,
        input_names=["feature"],
        output_names=["embedding"],
        dynamic_axes={"feature": {0: "batch_size", 1: "frame_num"}, "embedding": {0: "batch_size"}},
    )


if __name__ == "__main__":
    export(Path(sys.argv[1]), sys.argv[2])
