# Generated from controllers/api/noderepair.py by `python -m controllers.api.generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderepairs.gpucloud.dev
spec:
  group: gpucloud.dev
  scope: Cluster
  names:
    kind: NodeRepair
    plural: noderepairs
    singular: noderepair
    shortNames:
    - nr
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Node
      type: string
      jsonPath: .spec.node
    - name: Reason
      type: string
      jsonPath: .spec.reason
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
        description: One repair of one machine, from its verdict to its outcome.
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
          spec:
            type: object
            x-kubernetes-validations:
            - rule: (has(self.drainOnly) && self.drainOnly) == (has(oldSelf.drainOnly) && oldSelf.drainOnly)
              message: drainOnly cannot be changed
            - rule: has(self.maintenance) == has(oldSelf.maintenance)
              message: cannot be changed
              fieldPath: .maintenance
            - rule: '!has(self.maintenance) || (has(self.drainOnly) && self.drainOnly)'
              message: needs drainOnly
              fieldPath: .maintenance
            required:
            - node
            properties:
              node:
                description: The node to repair.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed
              reason:
                description: The kind of signal, or a person's words.
                type: string
                maxLength: 500
              summary:
                description: The verdict, in words.
                type: string
                maxLength: 2000
              evidence:
                description: The faults that the verdict rests on.
                type: array
                maxItems: 32
                items:
                  type: object
                  required:
                  - kind
                  - first
                  - last
                  properties:
                    kind:
                      description: The kind of fault.
                      type: string
                      enum:
                      - AppFault
                      - MemoryECC
                      - OffBus
                      - LinkFlap
                      - DeviceFault
                    first:
                      description: When the first of these signals occurred.
                      type: string
                      format: date-time
                      pattern: ^[1-9].*T.*Z$
                    last:
                      description: When the last of them occurred.
                      type: string
                      format: date-time
                      pattern: ^[1-9].*T.*Z$
                    count:
                      description: How many signals there were.
                      type: integer
                      minimum: 1
                    code:
                      description: The Xid.
                      type: integer
                    device:
                      description: A GPU's PCI address, or an interface's name.
                      type: string
                      maxLength: 64
                    job:
                      description: The job that faulted, as NAMESPACE/NAME.
                      type: string
                      maxLength: 330
                    image:
                      description: That job's image.
                      type: string
                      maxLength: 330
                    reboot:
                      description: The driver says that a reset will not do.
                      type: boolean
                    message:
                      description: The signal's text.
                      type: string
                      maxLength: 400
                    rule:
                      description: The signal's name, unless it is an Xid or a flap.
                      type: string
                      maxLength: 64
              startAt:
                description: The lowest step that the repair must take.
                type: string
                enum:
                - BurnIn
                - Reset
                - Reboot
                - Reimage
                - Quarantine
              drainOnly:
                description: Only evict the pods of a node that a person has cordoned. No budget, cap or mode applies.
                type: boolean
              waitForJobs:
                description: With `drainOnly`, evict nothing until the node's jobs have ended.
                type: boolean
              waitUntil:
                description: When that wait ends in any case.
                type: string
                format: date-time
                pattern: ^[1-9].*T.*Z$
              maintenance:
                description: With `drainOnly`, the Maintenance whose work follows the drain. It is no fault.
                type: object
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed
                required:
                - name
                - action
                properties:
                  name:
                    description: The Maintenance.
                    type: string
                    maxLength: 63
                  action:
                    description: What is done to the node.
                    type: string
                    enum:
                    - Hold
                    - Reboot
                    - Command
                    - Webhook
                  command:
                    description: The name of the command.
                    type: string
                    maxLength: 63
                  thenReboot:
                    description: A reboot follows the command.
                    type: boolean
                  webhook:
                    description: The name of the webhook.
                    type: string
                    maxLength: 63
                  skipBurnIn:
                    description: There is no burn-in.
                    type: boolean
                  stops:
                    description: The workloads that its drain may stop. If another has started there, the turn ends.
                    type: array
                    maxItems: 1024
                    items:
                      type: string
                      maxLength: 400
              requestedBy:
                description: Who asked for it.
                type: string
                maxLength: 500
              order:
                description: An order, which is obeyed once when its number is above `status.obeyed`.
                type: object
                required:
                - verb
                properties:
                  verb:
                    description: What to do. gpucloud itself orders Withdraw when the evidence no longer points
                      at the machine.
                    type: string
                    enum:
                    - Cancel
                    - Retry
                    - Release
                    - Withdraw
                    - HandBack
                  number:
                    description: Raise it to give another order.
                    type: integer
                    minimum: 1
                    default: 1
                  by:
                    description: Who gave the order.
                    type: string
                    maxLength: 500
                  reason:
                    description: Why the order was given.
                    type: string
                    maxLength: 2000
          status:
            type: object
            properties:
              phase:
                description: Where the repair stands.
                type: string
                enum:
                - Pending
                - Cordoned
                - Draining
                - Remediating
                - Validating
                - Quarantined
                - Healthy
                - Cancelled
                - Drained
              message:
                description: Why, as a sentence.
                type: string
              observedGeneration:
                description: The `metadata.generation` that this status was written for.
                type: integer
              waiting:
                description: 'What holds it up: Mode, Paused, Cap, Budget, Liveness, Repair, Maintenance, Jobs,
                  Prerequisite or Software.'
                type: string
              cards:
                description: The cards that the node had when it was condemned.
                type: integer
              offered:
                description: The GPU resources that the node offered before its maintenance.
                type: integer
              drainBegan:
                description: When the drain began.
                type: string
                format: date-time
                pattern: ^[1-9].*T.*Z$
              steps:
                description: The resets, reboots, reimages and burn-ins so far.
                type: array
                items:
                  type: object
                  required:
                  - action
                  - startedAt
                  properties:
                    action:
                      description: What the step does.
                      type: string
                      enum:
                      - BurnIn
                      - Reset
                      - Reboot
                      - Reimage
                      - Hold
                      - Command
                      - Webhook
                    startedAt:
                      description: When it began.
                      type: string
                      format: date-time
                      pattern: ^[1-9].*T.*Z$
                    deadline:
                      description: When it fails. A step that was ruled out beforehand has none.
                      type: string
                      format: date-time
                      pattern: ^[1-9].*T.*Z$
                    called:
                      description: Its webhook may have been called, so it can no longer be called off.
                      type: boolean
                    launched:
                      description: Its Job exists, or its webhook has answered.
                      type: boolean
                    handedBack:
                      description: A person or the webhook's system has said that the work is done.
                      type: boolean
                    bootId:
                      description: The node's boot id as the step began.
                      type: string
                    result:
                      description: How it ended. It is unset while the step runs.
                      type: string
                      enum:
                      - Passed
                      - Failed
                      - Skipped
                      - Stopped
                    endedAt:
                      description: When it ended.
                      type: string
                      format: date-time
                      pattern: ^[1-9].*T.*Z$
                    message:
                      description: What happened.
                      type: string
              roundBegins:
                description: The index of the first of `steps` since the last retry.
                type: integer
                minimum: 0
              retries:
                description: How often it has been retried.
                type: integer
              history:
                description: The phases so far, oldest first.
                type: array
                items:
                  type: object
                  required:
                  - phase
                  - at
                  properties:
                    phase:
                      description: The phase that was entered.
                      type: string
                      enum:
                      - Pending
                      - Cordoned
                      - Draining
                      - Remediating
                      - Validating
                      - Quarantined
                      - Healthy
                      - Cancelled
                      - Drained
                    at:
                      description: When it was entered.
                      type: string
                      format: date-time
                      pattern: ^[1-9].*T.*Z$
                    message:
                      description: Why it was entered.
                      type: string
              displaced:
                description: The work that ran on the node when the drain began.
                type: array
                items:
                  type: string
              obeyed:
                description: The number of the last order that was obeyed.
                type: integer
              answeredUntil:
                description: The repair deals with the faults up to this time.
                type: string
                format: date-time
                pattern: ^[1-9].*T.*Z$
