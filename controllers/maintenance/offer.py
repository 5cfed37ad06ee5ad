"""The leader's record of which actions its settings allow. gpuctl and the forms cannot read those settings."""

import msgspec

from controllers.api import names
from controllers.health.diagnosis.maintenance_offer import Offer
from controllers.kube.client import Client
from controllers.kube.errors import ApiError
from controllers.kube.resources import CONFIG_MAPS

NAME = "gpucloud-maintenance"
KEY = f"{names.SYSTEM_NAMESPACE}/{NAME}"


def read_offer(client: Client) -> Offer | None:
    """None if no leader has written it yet, or if it cannot be read. It only serves to refuse bad input early."""
    try:
        return msgspec.json.decode(client.get(CONFIG_MAPS, KEY).data.get("offer", ""), type=Offer)
    except msgspec.DecodeError:
        return None
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return None


def publish_offer(client: Client, offer: Offer) -> None:
    if read_offer(client) != offer:
        metadata = {"namespace": names.SYSTEM_NAMESPACE, "name": NAME}
        data = {"offer": msgspec.json.encode(offer).decode()}
        body = {"apiVersion": CONFIG_MAPS.api_version, "kind": CONFIG_MAPS.kind, "metadata": metadata, "data": data}
        query = {"fieldManager": "gpucloud", "force": "true"}
        client.write("PATCH", CONFIG_MAPS.path(KEY), body, query, media="application/apply-patch+yaml")
