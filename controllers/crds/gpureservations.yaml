# Generated from controllers/api/gpureservation.py by `python -m controllers.api.generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpureservations.gpucloud.dev
spec:
  group: gpucloud.dev
  scope: Cluster
  names:
    kind: GpuReservation
    plural: gpureservations
    singular: gpureservation
    shortNames:
    - gres
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Queue
      type: string
      jsonPath: .spec.queue
    - name: GPUs
      type: integer
      jsonPath: .spec.gpus
    - name: Start
      type: string
      jsonPath: .spec.start
    - name: End
      type: string
      jsonPath: .spec.end
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Message
      type: string
      jsonPath: .status.message
    schema:
      openAPIV3Schema:
        description: GPUs that are a queue's between two times. Whatever the queue does not use of them is lent
          to others.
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
            - rule: '!self.start.matches(''^2[0-9]{3}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$'')
                || !self.end.matches(''^2[0-9]{3}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$'')
                || timestamp(self.end) > timestamp(self.start)'
              message: must be after the start
              fieldPath: .end
            required:
            - queue
            - gpus
            - start
            - end
            properties:
              queue:
                description: The GpuQueue that the GPUs are for.
                type: string
                minLength: 1
                maxLength: 63
                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
              gpus:
                description: How many whole GPUs.
                type: integer
                minimum: 1
                maximum: 10000000
              start:
                description: When they become the queue's, in RFC 3339 with a zone.
                type: string
                maxLength: 40
                x-kubernetes-validations:
                - rule: self.matches('^2[0-9]{3}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$')
                    && timestamp(self) > timestamp(0)
                  message: must be an RFC 3339 time with its time zone, such as 2027-01-05T09:00:00Z
              end:
                description: When they stop being the queue's. Its jobs run on.
                type: string
                maxLength: 40
                x-kubernetes-validations:
                - rule: self.matches('^2[0-9]{3}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$')
                    && timestamp(self) > timestamp(0)
                  message: must be an RFC 3339 time with its time zone, such as 2027-01-05T09:00:00Z
              gpuModel:
                description: Words of the node's GPU model, in any case, such as H100 or A100 80GB. Separate choices
                  with |.
                type: string
                maxLength: 256
                pattern: ^[A-Za-z0-9][-A-Za-z0-9_. ]*(\| *[A-Za-z0-9][-A-Za-z0-9_. ]*)*$
              domainLabel:
                description: All the GPUs lie in one domain of this node label, such as one rack.
                type: string
                maxLength: 317
                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
              nodeSelector:
                description: The labels that its nodes must have.
                type: object
                maxProperties: 64
                additionalProperties:
                  type: string
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
              toleratedTaints:
                description: The keys of the taints that its nodes may have, besides nvidia.com/gpu.
                type: array
                maxItems: 64
                items:
                  type: string
                  minLength: 1
                  maxLength: 317
          status:
            type: object
            properties:
              phase:
                description: Where the reservation stands.
                type: string
                enum:
                - Pending
                - Scheduled
                - Active
                - Ended
                - Refused
              message:
                description: What it holds, or why it holds nothing, as a sentence.
                type: string
              observedGeneration:
                description: The `metadata.generation` that this status was written for.
                type: integer
              granted:
                description: The spec that is in force. After an edit that cannot be honoured, it is the last one
                  that could.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              nodes:
                description: How many GPUs it holds on each node.
                type: object
                additionalProperties:
                  type: integer
              short:
                description: How many GPUs it has lost, and found no replacement for yet.
                type: integer
              conflict:
                description: Why the spec cannot be honoured. It is empty if the spec is in force.
                type: string
