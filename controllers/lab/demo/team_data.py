"""Claims, Secrets and a ConfigMap for the demo's teams, so that the submit form has something to offer.

The lab mounts no volume, so the claims hold nothing and their file server does not exist.
"""

from contextlib import suppress
from typing import Any

from controllers.kube.client import Client
from controllers.kube.errors import Conflict
from controllers.kube.resources import CONFIG_MAPS, SECRETS, Resource
from controllers.nodes.inventory.storage import PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES

CLAIMS = {
    "default": {"datasets": "1Ti"},
    "research": {"corpus": "40Ti", "checkpoints": "8Ti"},
    "vision": {"images": "12Ti", "checkpoints": "2Ti"},
    "speech": {"recordings": "6Ti"},
}
SECRET_KEYS = {"wandb": "WANDB_API_KEY", "huggingface": "HF_TOKEN"}


def create_team_data(client: Client) -> None:
    """What exists already is left as it is."""

    def create(resource: Resource[Any], namespace: str, name: str, **fields: Any) -> None:
        with suppress(Conflict):
            client.create(resource, {"metadata": {"namespace": namespace, "name": name}, **fields})

    for team, claims in CLAIMS.items():
        for name, size in claims.items():
            volume = f"{team}-{name}"
            shared = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
            source = {"capacity": {"storage": size}, "nfs": {"server": "files.example.invalid", "path": f"/{volume}"}}
            create(PERSISTENT_VOLUMES, "", volume, spec=shared | source)
            request = {"volumeName": volume, "resources": {"requests": {"storage": size}}}
            create(PERSISTENT_VOLUME_CLAIMS, team, name, spec=shared | request)
        for name, key in SECRET_KEYS.items():
            create(SECRETS, team, name, stringData={key: "only-an-example"})
        login = {".dockerconfigjson": '{"auths": {}}'}
        create(SECRETS, team, "registry", type="kubernetes.io/dockerconfigjson", stringData=login)
        create(CONFIG_MAPS, team, "defaults", data={"LOG_LEVEL": "info"})
