"""The admin of nodes."""

import math

from dashboard.admin.cluster import ClusterAdmin
from dashboard.health.actions import NODE_ACTIONS
from dashboard.nodes.actions import ACTIONS, drain_action


class NodeAdmin(ClusterAdmin):
    list_template = "admin/nodes.html"
    bulk_actions = ACTIONS | NODE_ACTIONS | {"drain-after-jobs": drain_action(math.inf)}
    verbs = {"drain-after-jobs": "Wait for jobs and drain"}
