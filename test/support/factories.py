"""Networks of a user's own, for `model:=support.factories:NAME`."""

from bnn_perception import Network
from bnn_perception.examples import segnet
from support.scenes import road


def with_novelty(layer="encoder.2"):
    return Network(**dict(segnet.network()) | {"feature_layer": layer, "familiar": [road(n) for n in range(40)]})


def after_dropout():
    return with_novelty("decoder.0")


def bare():
    return segnet.SegNet(3)


def miscounted():
    return Network(**dict(segnet.network()) | {"classes": ["road", "other"]})


def unitless():
    return Network(**dict(segnet.network()) | {"task": "steering"})
