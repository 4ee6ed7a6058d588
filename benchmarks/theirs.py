"""Three public networks as a team would run them: each is a function from an RGB frame to its answer."""

import cv2
import numpy as np
import safetensors.torch
import torch
import transformers
from huggingface_hub import hf_hub_download

from bnn_perception import Detection
from bnn_perception.model.sessions import new_session

TOPIC = "/their/answer"
CAMVID = "sky building pole road pavement tree sign fence car pedestrian bicyclist unlabelled"
VEHICLES = ["bicycle", "car", "motorcycle", "bus", "truck"]
_COCO = {0: "person", 1: "bicycle", 2: "car", 3: "motorcycle", 5: "bus", 7: "truck"}


def _onnx(path):
    session = new_session(path.read_bytes())
    return lambda pixels: next(iter(session({session.inputs[0]: pixels.permute(2, 0, 1)[None]}).values()))[0]


def espnet_logits(data):
    run = _onnx(data / "networks/espnet_camvid.onnx")
    mean, deviation = torch.tensor([[110.2066, 108.3532, 104.9578], [18369.76, 18505.84, 17812.48]])
    return lambda rgb: run((torch.from_numpy(cv2.resize(rgb, (480, 360))).flip(2) - mean) / deviation)


def espnet(data):
    logits = espnet_logits(data)
    return lambda rgb: logits(rgb).numpy().argmax(axis=0).astype(np.uint8)


def fastestdet(data):
    run = _onnx(data / "networks/fastestdet.onnx")

    def answer(rgb):
        cells = run(torch.from_numpy(cv2.resize(rgb, (352, 352))).flip(2) / 255).numpy()
        scores, classes = cells[0] ** 0.6 * cells[5:].max(axis=0) ** 0.4, cells[5:].argmax(axis=0)
        rows, columns = np.nonzero(scores > 0.6)
        x, y, width, height = cells[1:5, rows, columns]
        size = np.array(rgb.shape[1::-1])
        centres = np.column_stack([columns + np.tanh(x), rows + np.tanh(y)]) / len(scores) * size
        sides = size / (1 + np.exp(-np.column_stack([width, height])))
        boxes, kinds = np.hstack([centres - sides / 2, sides]).tolist(), classes[rows, columns].tolist()
        found = scores[rows, columns].tolist()
        kept = cv2.dnn.NMSBoxesBatched(boxes, found, kinds, 0, 0.45) if boxes else []
        return [Detection(_COCO.get(kinds[n], str(kinds[n])), found[n], *boxes[n]) for n in kept]

    return answer


def _timm_name(key):
    *path, layer, tensor = key.split(".")
    kind = "conv" if layer == "convolution" else "bn"
    if path[0] == "embedder":
        place = f"{kind}1"
    else:
        part = f"downsample.{int(kind == 'bn')}" if path[5] == "shortcut" else f"{kind}{int(path[6]) + 1}"
        place = f"layer{int(path[2]) + 1}.{path[4]}.{part}"
    return f"model.backbone.conv_encoder.model.{place}.{tensor}"


def detr(data):
    """It runs at 480x360, since its usual 800 pixels take too long on a CPU. Its ResNet is rebuilt without timm."""
    name, resnet = "facebook/detr-resnet-50", transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig.from_pretrained(name)
    config.backbone_config = resnet
    transformers.logging.set_verbosity_error()
    model = transformers.DetrForObjectDetection.from_pretrained(name, config=config).eval()
    (backbone,) = (each for each in model.modules() if isinstance(each, transformers.ResNetBackbone))
    weights = safetensors.torch.load_file(hf_hub_download(name, "model.safetensors"))
    backbone.load_state_dict({key: weights[_timm_name(key)] for key in backbone.state_dict()})
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])

    @torch.no_grad()
    def answer(rgb):
        pixels = (torch.from_numpy(cv2.resize(rgb, (480, 360))) / 255 - mean) / deviation
        found, size = model(pixels.permute(2, 0, 1)[None]), torch.tensor(rgb.shape[1::-1])
        scores, kinds = found.logits[0].softmax(dim=1)[:, :-1].max(dim=1)
        centres, sides = (part * size for part in found.pred_boxes[0].chunk(2, dim=1))
        boxes = zip(kinds.tolist(), scores.tolist(), torch.cat([centres - sides / 2, sides], 1).tolist(), strict=True)
        return [Detection(model.config.id2label[kind], score, *box) for kind, score, box in boxes if score > 0.9]

    return answer


NETWORKS = {"espnet": espnet, "fastestdet": fastestdet, "detr": detr}
