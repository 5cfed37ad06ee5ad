"""Changes to a node that a page must then show."""

from controllers.kube.resources import NODES


def cordon(console, node, reason=""):
    assert console.request("POST", f"/api/v1/nodes/{node}/cordon", {"reason": reason}).status == 200


def annotate(kube, node, key, value):
    kube.patch(NODES, node, {"metadata": {"annotations": {key: value}}})
