# Generated from controllers/api/gpuqueue.py by `python -m controllers.api.generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuqueues.gpucloud.dev
spec:
  group: gpucloud.dev
  scope: Cluster
  names:
    kind: GpuQueue
    plural: gpuqueues
    singular: gpuqueue
    shortNames:
    - gq
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Guaranteed
      type: integer
      jsonPath: .spec.guaranteed
    - name: Limit
      type: integer
      jsonPath: .spec.limit
    - name: Weight
      type: integer
      jsonPath: .spec.weight
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A team's share of the cluster's GPUs, and who may use it.
        type: object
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
            - rule: '!has(self.limit) || self.limit >= self.guaranteed'
              message: must not be less than guaranteed
              fieldPath: .limit
            - rule: '!has(self.defaultTimeLimitSeconds) || !has(self.maxTimeLimitSeconds) || self.defaultTimeLimitSeconds
                <= self.maxTimeLimitSeconds'
              message: must not be more than the maximum time limit
              fieldPath: .defaultTimeLimitSeconds
            - rule: '!has(self.timeSharing) || !self.timeSharing || has(self.minRunSeconds)'
              message: must be set for time-sharing
              fieldPath: .minRunSeconds
            properties:
              guaranteed:
                description: GPUs that the queue can always have, taken back from borrowers if need be. What it
                  holds beyond them is borrowed.
                type: integer
                minimum: 0
                maximum: 10000000
                default: 0
              limit:
                description: The most GPUs that it may hold, borrowed ones and those of stopping pods included.
                type: integer
                minimum: 0
                maximum: 10000000
              weight:
                description: Queues borrow idle GPUs in proportion to this. Nothing is evicted for a fair share.
                type: integer
                minimum: 1
                maximum: 1000000
                default: 1
              namespaces:
                description: The namespaces whose work may use it. An empty list allows none.
                type: array
                maxItems: 1000
                items:
                  type: string
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
              maxPriority:
                description: Work of a higher priority waits, and says so.
                type: integer
                minimum: -2147483648
                maximum: 2147483647
              allowedTolerations:
                description: The taint keys that its work may tolerate, besides nvidia.com/gpu and the two that
                  Kubernetes adds. An empty list allows no others.
                type: array
                maxItems: 64
                items:
                  type: string
                  minLength: 1
                  maxLength: 317
              defaultTimeLimitSeconds:
                description: The longest that one attempt may run, for work that has no time limit of its own.
                type: integer
                minimum: 1
                maximum: 315360000
              maxTimeLimitSeconds:
                description: The longest that any attempt may run. Work that asks for more is refused, or waits
                  and says so.
                type: integer
                minimum: 1
                maximum: 315360000
              countFractions:
                description: Shares and MIG slices count against the guarantee and the limit, as their fraction
                  of a card.
                type: boolean
              countForeignPods:
                description: Also count the GPUs that pods hold through other schedulers, in namespaces that have
                  this queue.
                type: boolean
              idleSeconds:
                description: Warn the owner of a GpuJob whose GPUs have all been idle for this long, and then suspend
                  the job.
                type: integer
                minimum: 1
                maximum: 2592000
              idleGraceSeconds:
                description: The time from that warning to the suspension.
                type: integer
                minimum: 1
                maximum: 2592000
              idleKeepSeconds:
                description: The longest that an owner may hold the idle policy off with one request.
                type: integer
                minimum: 1
                maximum: 2592000
              minRunSeconds:
                description: Each attempt runs this long before it may be preempted. Reservations and maintenance
                  do not wait for it.
                type: integer
                minimum: 1
                maximum: 2592000
              timeSharing:
                description: After its minimum run time, a long job gives way at a checkpoint to work that has had
                  less GPU time.
                type: boolean
              usageHalfLifeSeconds:
                description: Its fair share also counts what it has borrowed in the past, which counts half after
                  this long.
                type: integer
                minimum: 1
                maximum: 31536000
            default: {}
          status:
            type: object
            properties:
              pastUsage:
                description: With `usageHalfLifeSeconds`, what it has borrowed. It is written only now and then.
                type: object
                properties:
                  average:
                    description: The borrowed GPUs at `at`, averaged with the queue's half-life.
                    type: number
                  borrowed:
                    description: The GPUs that it borrowed at that time.
                    type: number
                  at:
                    description: That time, in Unix time.
                    type: number
