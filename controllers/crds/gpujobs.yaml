# Generated from controllers/api/gpujob.py by `python -m controllers.api.generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpujobs.gpucloud.dev
spec:
  group: gpucloud.dev
  scope: Namespaced
  names:
    kind: GpuJob
    plural: gpujobs
    singular: gpujob
    shortNames:
    - gj
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: GPUs
      type: integer
      jsonPath: .spec.gpus
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Workers
      type: integer
      jsonPath: .spec.workers
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        description: A gang of identical workers that start together or not at all.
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
            - rule: has(self.array) == has(oldSelf.array)
              message: cannot be added to a job or taken from it
              fieldPath: .array
            required:
            - image
            - gpus
            properties:
              image:
                description: The container image of every worker.
                type: string
                maxLength: 512
                pattern: ^\S+$
              command:
                description: The container's command.
                type: array
                maxItems: 256
                items:
                  type: string
              args:
                description: The command's arguments.
                type: array
                maxItems: 256
                items:
                  type: string
              workingDir:
                description: The container's working directory.
                type: string
                maxLength: 1024
              gpus:
                description: 'GPUs for each worker: units of nvidia.com/gpu, unless `sharing` or `deviceClass` says
                  otherwise.'
                type: integer
                minimum: 0
                maximum: 1024
              gpuModel:
                description: Words of the node's GPU model, in any case, such as H100 or A100 80GB. Separate choices
                  with |.
                type: string
                maxLength: 256
                pattern: ^[A-Za-z0-9][-A-Za-z0-9_. ]*(\| *[A-Za-z0-9][-A-Za-z0-9_. ]*)*$
              gpuMemory:
                description: The least memory of each GPU. Cards report a little under their name, so ask for 80G
                  and not 80Gi.
                x-kubernetes-int-or-string: true
                minimum: 0
                maxLength: 32
                pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$
              sharing:
                description: Whole cards only, one time-sliced or MPS share, or one MIG slice that holds `gpuMemory`.
                type: string
                enum:
                - exclusive
                - share
                - slice
              deviceClass:
                description: Take the GPUs through DRA, as devices of this DeviceClass, such as gpu.nvidia.com.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              workers:
                description: The number of pods.
                type: integer
                minimum: 1
                maximum: 4096
                default: 1
              queue:
                description: The GpuQueue that the job waits in.
                type: string
                maxLength: 63
                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
              priority:
                description: Higher starts first, and may preempt.
                type: integer
                minimum: -2147483648
                maximum: 2147483647
                default: 0
              cpu:
                description: Each worker's CPU request. It is not a limit, so that data loaders are not throttled.
                x-kubernetes-int-or-string: true
                minimum: 0
                maxLength: 32
                pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$
              memory:
                description: Each worker's memory, as both request and limit.
                x-kubernetes-int-or-string: true
                minimum: 0
                maxLength: 32
                pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$
              sharedMemory:
                description: The size of /dev/shm.
                x-kubernetes-int-or-string: true
                minimum: 0
                maxLength: 32
                pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$
              resources:
                description: Other resources for each worker, such as rdma/hca, nvidia.com/mig-1g.10gb or huge pages.
                type: object
                maxProperties: 16
                x-kubernetes-validations:
                - rule: '![''cpu'', ''memory'', ''pods'', ''nvidia.com/gpu''].exists(name, name in self)'
                  message: use the fields cpu, memory, workers and gpus for these
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  minimum: 0
                  maxLength: 32
                  pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$
              env:
                description: Environment variables, as in a container.
                type: array
                maxItems: 256
                items:
                  type: object
                  required:
                  - name
                  properties:
                    name:
                      description: The variable's name.
                      type: string
                      maxLength: 256
                      pattern: ^[ -<>-~]+$
                      x-kubernetes-validations:
                      - rule: self != 'NVIDIA_VISIBLE_DEVICES'
                        message: would give the job GPUs that it does not hold
                    value:
                      description: The value, which may refer to earlier variables as $(NAME).
                      type: string
                    valueFrom:
                      description: Where the value comes from instead.
                      type: object
                      minProperties: 1
                      maxProperties: 1
                      properties:
                        secretKeyRef:
                          description: A key of a Secret.
                          type: object
                          required:
                          - name
                          - key
                          properties:
                            name:
                              description: The object's name.
                              type: string
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            key:
                              description: The key whose value is used.
                              type: string
                            optional:
                              description: Start even if the object or the key is missing.
                              type: boolean
                        configMapKeyRef:
                          description: A key of a ConfigMap.
                          type: object
                          required:
                          - name
                          - key
                          properties:
                            name:
                              description: The object's name.
                              type: string
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            key:
                              description: The key whose value is used.
                              type: string
                            optional:
                              description: Start even if the object or the key is missing.
                              type: boolean
                        fieldRef:
                          description: A field of the pod.
                          type: object
                          required:
                          - fieldPath
                          properties:
                            fieldPath:
                              description: The field's path, such as spec.nodeName.
                              type: string
              volumes:
                description: Volumes of the four kinds that give no access to the node.
                type: array
                maxItems: 64
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                items:
                  type: object
                  x-kubernetes-validations:
                  - rule: '[has(self.emptyDir), has(self.persistentVolumeClaim), has(self.configMap), has(self.secret)]
                      .exists_one(given, given)'
                    message: needs exactly one of emptyDir, persistentVolumeClaim, configMap and secret
                  required:
                  - name
                  properties:
                    name:
                      description: The name that mounts refer to.
                      type: string
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    emptyDir:
                      description: A scratch directory that lasts as long as the pod.
                      type: object
                      properties:
                        medium:
                          description: '`Memory` makes it a tmpfs.'
                          type: string
                          enum:
                          - ''
                          - Memory
                        sizeLimit:
                          description: The most that the volume may hold.
                          x-kubernetes-int-or-string: true
                          minimum: 0
                          maxLength: 32
                          pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$
                    persistentVolumeClaim:
                      description: A PersistentVolumeClaim of the job's namespace.
                      type: object
                      required:
                      - claimName
                      properties:
                        claimName:
                          description: The claim's name.
                          type: string
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        readOnly:
                          description: Make every mount of the volume read-only.
                          type: boolean
                    configMap:
                      description: A ConfigMap's keys as files.
                      type: object
                      required:
                      - name
                      properties:
                        name:
                          description: The ConfigMap's name.
                          type: string
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        optional:
                          description: Start even if the ConfigMap is missing.
                          type: boolean
                        defaultMode:
                          description: The files' permission bits.
                          type: integer
                          minimum: 0
                          maximum: 511
                        items:
                          description: The keys that become files.
                          type: array
                          items:
                            type: object
                            required:
                            - key
                            - path
                            properties:
                              key:
                                description: The key.
                                type: string
                              path:
                                description: The file's path within the volume.
                                type: string
                              mode:
                                description: The file's permission bits.
                                type: integer
                                minimum: 0
                                maximum: 511
                    secret:
                      description: A Secret's keys as files.
                      type: object
                      required:
                      - secretName
                      properties:
                        secretName:
                          description: The Secret's name.
                          type: string
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        defaultMode:
                          description: The files' permission bits.
                          type: integer
                          minimum: 0
                          maximum: 511
                        items:
                          description: The keys that become files.
                          type: array
                          items:
                            type: object
                            required:
                            - key
                            - path
                            properties:
                              key:
                                description: The key.
                                type: string
                              path:
                                description: The file's path within the volume.
                                type: string
                              mode:
                                description: The file's permission bits.
                                type: integer
                                minimum: 0
                                maximum: 511
              volumeMounts:
                description: Where the volumes are mounted.
                type: array
                maxItems: 64
                items:
                  type: object
                  required:
                  - name
                  - mountPath
                  properties:
                    name:
                      description: The volume's name.
                      type: string
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    mountPath:
                      description: An absolute path in the container.
                      type: string
                      maxLength: 1024
                      pattern: ^/
                    subPath:
                      description: Mount only this path of the volume.
                      type: string
                      maxLength: 1024
                    readOnly:
                      description: Mount it read-only.
                      type: boolean
              nodeSelector:
                description: Labels that each worker's node must have.
                type: object
                maxProperties: 64
                additionalProperties:
                  type: string
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
              tolerations:
                description: Taints that the workers tolerate, as in a pod.
                type: array
                maxItems: 64
                items:
                  type: object
                  properties:
                    key:
                      description: The taint's key. An empty one with Exists matches every key.
                      type: string
                    operator:
                      description: Whether the value must match.
                      type: string
                      enum:
                      - Equal
                      - Exists
                    value:
                      description: The taint's value.
                      type: string
                    effect:
                      description: The taint's effect.
                      type: string
                      enum:
                      - ''
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                    tolerationSeconds:
                      description: How long a NoExecute taint is tolerated.
                      type: integer
              topology:
                description: How close together the workers must run.
                type: object
                maxProperties: 1
                properties:
                  required:
                    description: Wait for one domain of this node label.
                    type: string
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                  preferred:
                    description: Take one domain of this node label if one fits, or else spread.
                    type: string
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
              maxRestarts:
                description: How often the gang restarts after a worker fails. Lost nodes and preemptions do not
                  count.
                type: integer
                minimum: 0
                maximum: 10000
              gradientBytes:
                description: Bytes in one all-reduce, for its modelled time. Placement does not depend on it.
                type: integer
                format: int64
                minimum: 0
              checkpointGraceSeconds:
                description: The time from SIGTERM to SIGKILL.
                type: integer
                minimum: 0
                maximum: 86400
              checkpoint:
                description: The tag in the artifact store that only this job's newest attempt may write.
                type: object
                properties:
                  tag:
                    description: The tag, within the job's namespace.
                    type: string
                    maxLength: 128
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*([/:][A-Za-z0-9][-A-Za-z0-9_.]*)*$
                  takeOver:
                    description: Take the tag from the job that wrote it before.
                    type: boolean
              model:
                description: The digest of an artifact that every worker may pull.
                type: string
                pattern: ^sha256:[0-9a-f]{64}$
              hangSeconds:
                description: The gang restarts after this long with no progress.
                type: integer
                minimum: 5
                maximum: 2592000
              activeDeadlineSeconds:
                description: The job fails this long after it was first admitted, not counting the time that it
                  is suspended.
                type: integer
                minimum: 1
                maximum: 315360000
              ttlSecondsAfterFinished:
                description: The job and its pods are deleted this long after it ends.
                type: integer
                minimum: 0
                maximum: 315360000
              imagePullSecrets:
                description: Secrets for pulling the image, as in a pod.
                type: array
                maxItems: 16
                items:
                  type: object
                  required:
                  - name
                  properties:
                    name:
                      description: The Secret's name.
                      type: string
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
              runtimeClassName:
                description: The RuntimeClass of the pods.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
              runAsUser:
                description: Run as this user with no capabilities, as the restricted Pod Security level demands.
                type: integer
                minimum: 1
                maximum: 2147483647
              podLabels:
                description: Labels to add to each pod.
                type: object
                maxProperties: 64
                additionalProperties:
                  type: string
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
              podAnnotations:
                description: Annotations to add to each pod.
                type: object
                maxProperties: 64
                additionalProperties:
                  type: string
              cpuLimit:
                description: Each worker's CPU limit, at least `cpu`. Without `cpu` it is the request too.
                x-kubernetes-int-or-string: true
                minimum: 0
                maxLength: 32
                pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$
              envFrom:
                description: A variable for each key that these Secrets and ConfigMaps have when an attempt starts.
                type: array
                maxItems: 16
                items:
                  type: object
                  x-kubernetes-validations:
                  - rule: has(self.secretRef) != has(self.configMapRef)
                    message: needs exactly one of secretRef and configMapRef
                  properties:
                    prefix:
                      description: Text to put before each key.
                      type: string
                      maxLength: 256
                      pattern: ^[ -<>-~]*$
                    secretRef:
                      description: A Secret.
                      type: object
                      required:
                      - name
                      properties:
                        name:
                          description: The object's name.
                          type: string
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        optional:
                          description: Start even if the object is missing.
                          type: boolean
                    configMapRef:
                      description: A ConfigMap.
                      type: object
                      required:
                      - name
                      properties:
                        name:
                          description: The object's name.
                          type: string
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        optional:
                          description: Start even if the object is missing.
                          type: boolean
              fsGroup:
                description: The group that is given the job's writable volumes, so that a job with `runAsUser`
                  can write to them.
                type: integer
                minimum: 0
                maximum: 2147483647
              lockMemory:
                description: Add the capability IPC_LOCK, for RDMA. The namespace must allow it.
                type: boolean
              computeDomainClaim:
                description: The ResourceClaimTemplate of a ComputeDomain's channel. The namespace must allow it.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
              serviceAccount:
                description: The pods' service account, for cloud identity. No API token is mounted. The namespace
                  must allow it.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
              injectReporter:
                description: Make unmodified PyTorch report its progress, and its collectives and stacks when it
                  hangs.
                type: boolean
              code:
                description: The digest of an uploaded directory, which every worker is given.
                type: string
                pattern: ^sha256:[0-9a-f]{64}$
              array:
                description: Run independent copies of the job.
                type: object
                required:
                - count
                properties:
                  count:
                    description: The number of copies, each with GPUCLOUD_ARRAY_INDEX from 0.
                    type: integer
                    minimum: 1
                    maximum: 10000
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: cannot be changed
                  parallelism:
                    description: The most copies that run at once.
                    type: integer
                    minimum: 1
                    maximum: 10000
                  retry:
                    description: Raise this number to run the failed indexes again.
                    type: integer
                    minimum: 0
                    maximum: 2147483647
              after:
                description: It starts only when these jobs of its namespace have succeeded.
                type: array
                maxItems: 64
                items:
                  type: string
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
              suspend:
                description: True gives up its GPUs and waits. False queues it again.
                type: boolean
          status:
            type: object
            properties:
              phase:
                description: Where the work stands.
                type: string
                enum:
                - Pending
                - Running
                - Succeeded
                - Failed
              message:
                description: Why, as a sentence.
                type: string
              observedGeneration:
                description: The `metadata.generation` that this status was written for.
                type: integer
              epoch:
                description: The number of the latest attempt. It rises with every admission.
                type: integer
              nodes:
                description: The node of each rank. After an attempt ends, they keep the gang's place until its
                  pods have stopped.
                type: array
                items:
                  type: string
              grants:
                description: With `sharing`, the resource that each rank requests and the labels that its node must
                  keep.
                type: array
                items:
                  type: object
                  properties:
                    resource:
                      description: The resource that these ranks request.
                      type: string
                    labels:
                      description: The sharing labels that their nodes had at placement, and must keep.
                      type: object
                      additionalProperties:
                        type: string
                    ranks:
                      description: The ranks.
                      type: array
                      items:
                        type: integer
              restarts:
                description: How many of `maxRestarts` have been spent.
                type: integer
              conditions:
                description: The usual Kubernetes conditions.
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                items:
                  type: object
                  required:
                  - type
                  - status
                  properties:
                    type:
                      description: Admitted, Suspended, Held, Stalled, StoreReady, Requeueable, Succeeded or Failed.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    reason:
                      description: The cause, as one word.
                      type: string
                    message:
                      description: The cause, as a sentence.
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      type: string
                      format: date-time
              specHash:
                description: The fingerprint of the spec that was admitted.
                type: string
              podsCreated:
                description: Every pod of this epoch has been created once.
                type: boolean
              succeededRanks:
                description: The ranks that have finished.
                type: array
                items:
                  type: integer
              releasedRanks:
                description: Ranks that are not needed again in this epoch, so that their GPUs and quota are free.
                type: array
                items:
                  type: integer
              podSet:
                description: What a worker needs of its node, where admission control has added to the spec.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              startTime:
                description: When it was first admitted.
                type: string
                format: date-time
              completionTime:
                description: When it succeeded or failed.
                type: string
                format: date-time
              retryAt:
                description: When its back-off ends.
                type: string
                format: date-time
              avoidNodes:
                description: Nodes that have refused a worker since the job last ran, each with the time until which
                  it is passed over. After that it is tried last.
                type: object
                additionalProperties:
                  type: string
                  format: date-time
              attempts:
                description: The last ten attempts, oldest first.
                type: array
                items:
                  type: object
                  properties:
                    epoch:
                      description: The attempt's number, from 1.
                      type: integer
                    where:
                      description: The placement, in words.
                      type: string
                    ring:
                      description: One all-reduce on this placement, modelled.
                      type: object
                      properties:
                        seconds:
                          description: How long the all-reduce takes.
                          type: number
                        gradientBytes:
                          description: The job's `gradientBytes`, or a gigabyte if it gives none.
                          type: integer
                          format: int64
                        slowestLink:
                          description: The link that bounds the ring.
                          type: string
                        bytesPerSecond:
                          description: That link's bandwidth.
                          type: number
                        assumed:
                          description: No GpuTopology gives that link's bandwidth.
                          type: boolean
                    admittedAt:
                      description: When it was admitted.
                      type: string
                      format: date-time
                    queue:
                      description: The queue that admitted it.
                      type: string
                    clearedAt:
                      description: When its victims had gone.
                      type: string
                      format: date-time
                    addressedAt:
                      description: When rank 0 had its address, if workers waited for that.
                      type: string
                      format: date-time
                    startedAt:
                      description: When every worker was running.
                      type: string
                      format: date-time
                    endedAt:
                      description: When it ended.
                      type: string
                      format: date-time
                    reason:
                      description: Why it ended, as one word.
                      type: string
                    message:
                      description: Why it ended. After a worker has failed, this ends with the error in its log,
                        or its last line.
                      type: string
                    culprit:
                      description: The worker that failed first, or that hung the gang. With `fromNode`, it was
                        the link from there.
                      type: object
                      properties:
                        worker:
                          description: The worker that hung the gang, or that failed first.
                          type: integer
                        node:
                          description: That worker's node.
                          type: string
                        rank:
                          description: The process's rank in the training job, if it is known.
                          type: integer
                        fromWorker:
                          description: The sending worker, if a link is at fault.
                          type: integer
                        fromNode:
                          description: That worker's node.
                          type: string
                        basis:
                          description: The evidence.
                          type: string
                    summary:
                      description: After a worker has failed, the message without the line of its log.
                      type: string
                    output:
                      description: The last line of a worker whose failure was put down to its machine.
                      type: string
                    cause:
                      description: What kind of cause ended it, unless it succeeded or was suspended.
                      type: object
                      properties:
                        kind:
                          description: Code, HostMemory, GpuMemory, Image, Configuration, Hardware, Preemption,
                            Maintenance or Unknown.
                          type: string
                        evidence:
                          description: What the verdict rests on, besides the message.
                          type: array
                          items:
                            type: object
                            properties:
                              source:
                                description: 'Where it was seen: Log, Pod, Peers or Node.'
                                type: string
                              text:
                                description: What was seen. It never quotes a log.
                                type: string
                        excerpt:
                          description: The lines of a worker's log that show the error.
                          type: string
                    stacks:
                      description: The ranks of a gang that hung, grouped by where their Python stood.
                      type: array
                      items:
                        type: object
                        properties:
                          ranks:
                            description: The ranks, such as 0-2, 5.
                            type: string
                          count:
                            description: How many they are.
                            type: integer
                          culprit:
                            description: They stopped the gang.
                            type: boolean
                          state:
                            description: What they wait for, in words.
                            type: string
                          threads:
                            description: The threads of the first of them, the main one first.
                            type: array
                            items:
                              type: object
                              properties:
                                name:
                                  description: The thread's name.
                                  type: string
                                frames:
                                  description: Its calls, innermost first. A deep stack is shortened.
                                  type: array
                                  items:
                                    type: object
                                    properties:
                                      file:
                                        description: The file. A library's is given from its package on.
                                        type: string
                                      line:
                                        description: The line's number.
                                        type: integer
                                      function:
                                        description: The function.
                                        type: string
                                      code:
                                        description: The line's text, if it is the job's own and its source could
                                          be read.
                                        type: string
                                      own:
                                        description: It is the job's own code, and not Python's or a library's.
                                        type: boolean
                    timeLimits:
                      description: Its queue's time limits when it was admitted.
                      type: object
                      properties:
                        defaultSeconds:
                          description: The limit of work that has none of its own.
                          type: integer
                        maxSeconds:
                          description: The most that any work may run.
                          type: integer
                    gaveWay:
                      description: It was preempted for time-sharing.
                      type: boolean
              preemption:
                description: Present from admission until the victims have gone.
                type: object
                properties:
                  victims:
                    description: The workloads that are preempted.
                    type: array
                    items:
                      type: object
                      properties:
                        id:
                          description: The workload, as NAMESPACE/NAME or NAMESPACE/group:NAME.
                          type: string
                        uid:
                          description: The workload's UID.
                          type: string
                        epoch:
                          description: The attempt that is preempted.
                          type: integer
                  evictFirst:
                    description: The pods are created only after the victims have gone, such as to keep within the
                      queue's limit.
                    type: boolean
                  graceSeconds:
                    description: The longest grace period of the victims.
                    type: integer
                  noticedAt:
                    description: When the victims were told to stop.
                    type: string
                    format: date-time
                  timeSharing:
                    description: The victims give way for time-sharing.
                    type: boolean
              evictionsInVain:
                description: How often this spec has preempted others and then not started.
                type: integer
              explanation:
                description: Present while it waits. An array has its next copy's.
                type: object
                properties:
                  position:
                    description: The place among the work that waits in its queue, from 1. It is 0 if it is not
                      in line, or is far back in line, for which the condition Admitted has the reason InLine.
                    type: integer
                  remedy:
                    description: What would let it start.
                    type: string
                  startsAt:
                    description: The estimated start.
                    type: string
                    format: date-time
                  basis:
                    description: What the estimate rests on, or why there is none.
                    type: string
                  blocker:
                    description: 'What would have to change: Nodes, Queue, Work or Time. An earlier release, or
                      its CRD, leaves it empty.'
                    type: string
                  ordinal:
                    description: Orders the work that was created in the same second, from 1. It is 0 if that is
                      not known.
                    type: integer
              dependenciesMet:
                description: The jobs in `after` that have succeeded. They count even once they are deleted.
                type: array
                items:
                  type: string
              queuedAt:
                description: When it was last resumed, or its dependencies met. Its place in line dates from then.
                type: string
                format: date-time
              suspendedSeconds:
                description: How long its past suspensions lasted after it first started. They put off its deadline.
                type: integer
              array:
                description: Where each index of an array stands.
                type: object
                properties:
                  succeeded:
                    description: The indexes that have succeeded, as ranges such as 0-4,7. Where those would pass
                      2,502 characters, it is a hexadecimal number such as 0x9f, whose bit N stands for index N.
                      The other sets have the same form.
                    type: string
                  failed:
                    description: The indexes that have failed, or whose copies were deleted unfinished.
                    type: string
                  active:
                    description: The indexes whose copies wait or run. No other copy is ever admitted.
                    type: string
                  running:
                    description: The active indexes whose copies are admitted.
                    type: string
                  retried:
                    description: The indexes that have been retried, and so take over their checkpoint tags.
                    type: string
                  retry:
                    description: The `spec.array.retry` that has been acted on.
                    type: integer
                  lastFailure:
                    description: Which index failed last, and why. It never quotes a log.
                    type: string
              namespaceQueue:
                description: The label `gpucloud.dev/queue` of its namespace, as it was when the work last waited.
                type: string
              earlierRunSeconds:
                description: How long the attempts before the last ten ran, together.
                type: integer
