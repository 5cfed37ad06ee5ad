# Generated from controllers/api/maintenance.py by `python -m controllers.api.generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: maintenances.gpucloud.dev
spec:
  group: gpucloud.dev
  scope: Cluster
  names:
    kind: Maintenance
    plural: maintenances
    singular: maintenance
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Action
      type: string
      jsonPath: .spec.action
    - name: Deadline
      type: string
      jsonPath: .spec.deadline
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
    schema:
      openAPIV3Schema:
        description: Planned work on some nodes. They are emptied a few at a time, when that costs their jobs least.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 63
          spec:
            type: object
            x-kubernetes-validations:
            - rule: has(self.nodeSelector) || (has(self.nodes) && size(self.nodes) > 0)
              message: give nodeSelector or nodes
            - rule: '!has(self.notBefore) || !self.notBefore.matches(''^2[0-9]{3}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$'')
                || !self.deadline.matches(''^2[0-9]{3}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$'')
                || timestamp(self.notBefore) < timestamp(self.deadline)'
              message: must be later than notBefore
              fieldPath: .deadline
            - rule: has(self.command) == (self.action == 'Command')
              message: is needed for Command, and only there
              fieldPath: .command
            - rule: has(self.webhook) == (self.action == 'Webhook')
              message: is needed for Webhook, and only there
              fieldPath: .webhook
            - rule: '!has(self.thenReboot) || !self.thenReboot || self.action == ''Command'''
              message: is only for Command
              fieldPath: .thenReboot
            - rule: '!has(oldSelf.cancelled) || !oldSelf.cancelled || (has(self.cancelled) && self.cancelled)'
              message: cannot be taken back
              fieldPath: .cancelled
            - rule: has(self.nodeSelector) == has(oldSelf.nodeSelector) && (!has(self.nodeSelector) || self.nodeSelector
                == oldSelf.nodeSelector)
              message: cannot be changed
              fieldPath: .nodeSelector
            - rule: has(self.nodes) == has(oldSelf.nodes) && (!has(self.nodes) || self.nodes == oldSelf.nodes)
              message: cannot be changed
              fieldPath: .nodes
            - rule: has(self.command) == has(oldSelf.command) && (!has(self.command) || self.command == oldSelf.command)
              message: cannot be changed
              fieldPath: .command
            - rule: has(self.webhook) == has(oldSelf.webhook) && (!has(self.webhook) || self.webhook == oldSelf.webhook)
              message: cannot be changed
              fieldPath: .webhook
            required:
            - deadline
            - action
            properties:
              deadline:
                description: When the last node is to be back, in RFC 3339 with a zone.
                type: string
                maxLength: 40
                x-kubernetes-validations:
                - rule: self.matches('^2[0-9]{3}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$')
                    && timestamp(self) > timestamp(0)
                  message: must be an RFC 3339 time with its time zone, such as 2027-01-05T09:00:00Z
              action:
                description: What is done to each emptied node. Hold keeps it for a person.
                type: string
                enum:
                - Hold
                - Reboot
                - Command
                - Webhook
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed
              nodeSelector:
                description: The labels that a node must have. An empty map selects every node that has GPUs.
                type: object
                maxProperties: 64
                additionalProperties:
                  type: string
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
              nodes:
                description: The nodes by name. With a selector, those of them that match.
                type: array
                maxItems: 2000
                x-kubernetes-list-type: set
                items:
                  type: string
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              maxUnavailable:
                description: The most nodes that are out at once.
                type: integer
                minimum: 1
                maximum: 2000
                default: 1
              notBefore:
                description: The earliest time at which a node goes out.
                type: string
                maxLength: 40
                x-kubernetes-validations:
                - rule: self.matches('^2[0-9]{3}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$')
                    && timestamp(self) > timestamp(0)
                  message: must be an RFC 3339 time with its time zone, such as 2027-01-05T09:00:00Z
              nodeSeconds:
                description: How long one node is expected to be out, with its checks.
                type: integer
                minimum: 1
                maximum: 2592000
              command:
                description: For Command, a name in `GPUCLOUD_MAINTENANCE_COMMANDS`.
                type: string
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
              thenReboot:
                description: Reboot each node after its command has succeeded.
                type: boolean
              webhook:
                description: For Webhook, a name in `GPUCLOUD_MAINTENANCE_WEBHOOKS`.
                type: string
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
              skipBurnIn:
                description: Leave the burn-in out of each node's checks.
                type: boolean
              maxFailures:
                description: It stops by itself after this many failures.
                type: integer
                minimum: 1
                maximum: 2000
                default: 1
              acknowledgedFailures:
                description: The failures that no longer count. Set it to `status.failures` to resume after a stop.
                type: integer
                minimum: 0
              skip:
                description: Nodes to leave out after all. One that is out is finished first.
                type: array
                maxItems: 2000
                x-kubernetes-list-type: set
                items:
                  type: string
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              paused:
                description: Take no more nodes out. A node whose action has begun is finished.
                type: boolean
              cancelled:
                description: Return every node, and keep this maintenance as a record.
                type: boolean
              orderNote:
                description: Who last paused or cancelled it, and why.
                type: string
                maxLength: 1100
              reason:
                description: Why it is done. Jobs' owners can read this.
                type: string
                maxLength: 500
              requestedBy:
                description: Who asked for it.
                type: string
                maxLength: 500
          status:
            type: object
            properties:
              phase:
                description: Where the maintenance stands.
                type: string
                enum:
                - Pending
                - Running
                - Paused
                - Stopped
                - Cancelling
                - Succeeded
                - Cancelled
                - Refused
              message:
                description: Why, as a sentence.
                type: string
              observedGeneration:
                description: The `metadata.generation` that this status was written for.
                type: integer
              blocked:
                description: What a person must mend before another node goes out.
                type: string
              late:
                description: It is expected to miss its deadline, or has missed it.
                type: boolean
              nodes:
                description: The nodes that were selected when it was created.
                type: array
                items:
                  type: object
                  required:
                  - name
                  - state
                  properties:
                    name:
                      description: The node's name.
                      type: string
                    state:
                      description: Where it stands.
                      type: string
                      enum:
                      - Waiting
                      - Draining
                      - Working
                      - Held
                      - Checking
                      - Failed
                      - Done
                      - Skipped
                    message:
                      description: What it waits for, or what has happened to it.
                      type: string
                    job:
                      description: The workload that it waits for.
                      type: string
                    closesAt:
                      description: While it waits, only work that ends by then may start on it.
                      type: string
                      format: date-time
                    wanted:
                      description: While it waits and is empty, no work may start on it.
                      type: boolean
                    expectedOutAt:
                      description: When it is expected to go out.
                      type: string
                      format: date-time
                    expectedBackAt:
                      description: When it is expected to be back.
                      type: string
                      format: date-time
                    outAt:
                      description: When it went out.
                      type: string
                      format: date-time
                    backAt:
                      description: When it came back.
                      type: string
                      format: date-time
                    turn:
                      description: How often it has gone out. A pause can end a turn before its action.
                      type: integer
                    repair:
                      description: The NodeRepair that carries out its turn, once that exists.
                      type: string
                    failures:
                      description: How often it has failed.
                      type: integer
              failures:
                description: How often its nodes have failed.
                type: integer
              nodeSeconds:
                description: The time for one node that is assumed until some have been measured.
                type: integer
              startedAt:
                description: When it first ran.
                type: string
                format: date-time
              finishedAt:
                description: When it ended.
                type: string
                format: date-time
              expectedEnd:
                description: When the last node is expected to be back.
                type: string
                format: date-time
              stops:
                description: The stopped work whose nodes are not all done yet.
                type: array
                items:
                  type: object
                  required:
                  - work
                  - at
                  properties:
                    work:
                      description: The workload, as NAMESPACE/NAME or NAMESPACE/group:NAME.
                      type: string
                    at:
                      description: When it was stopped.
                      type: string
                      format: date-time
                    nodes:
                      description: Those of its nodes that were still to be maintained.
                      type: array
                      items:
                        type: string
              barred:
                description: Stopped work that may not start on a node that still waits.
                type: array
                items:
                  type: string
              displaced:
                description: The latest 100 workloads that it has stopped.
                type: array
                items:
                  type: string
              lostGpuHours:
                description: The work that all stopped attempts have lost, at most.
                type: number
              expectedGpuHours:
                description: What is expected still to be lost or left idle, beyond the nodes' own time.
                type: number
