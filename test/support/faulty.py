"""The real `perception_node`, whose backbone misbehaves for as long as the file $FAULT names a fault."""

import os
import sys
import time
from pathlib import Path

import torch

from bnn_perception.model.backbone import Backbone
from bnn_perception.ros.main import main

FILE = Path(os.environ["FAULT"])
sound = Backbone.forward


def forward(backbone, images):
    fault = FILE.read_text()
    if fault == "throw":
        raise ValueError("a layer broke")
    if fault == "memory":
        torch.empty(2**50)
    if fault == "cuda":
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    if fault == "hang":
        print("hanging", flush=True)
    while FILE.read_text() == "hang":
        time.sleep(0.02)
    return sound(backbone, images) * (torch.nan if fault == "nan" else 1)


Backbone.forward = forward
sys.exit(main())
