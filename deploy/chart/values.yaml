# docs/installing/helm.md explains these.

# A name that no other installation of yours has. It marks what this one owns, so never change it.
installationId: ""
# The name by which browsers reach the console, through a proxy that ends TLS.
host: ""
# False only for a trial through `kubectl port-forward`.
https: true
# A Secret of yours with GPUCLOUD_DATABASE_URL, GPUCLOUD_REDIS_URL and GPUCLOUD_SECRET_KEY.
# Its other keys, such as GPUCLOUD_OIDC_CLIENT_SECRET or AWS_ACCESS_KEY_ID, become variables too.
secret: gpucloud
# Any of docs/reference/settings.md, without GPUCLOUD_, as in {REPAIR: cordon}.
settings: {}

# NOT FOR PRODUCTION: one PostgreSQL and one Redis in the namespace, with no TLS, replica or backup, and a generated Secret.
# evaluation.yaml turns this on, with the other values of a trial.
evaluation:
  enabled: false
  storageClass: "" # the cluster's default
  postgresql:
    image: docker.io/library/postgres:18 # any with sh, initdb, postgres and pg_isready on its PATH
    runAsUser: 999 # must be in the image's /etc/passwd
    size: 10Gi
    resources: {requests: {cpu: 100m, memory: 256Mi}}
  redis:
    image: docker.io/library/redis:8 # any with redis-server on its PATH
    runAsUser: 999
    resources: {requests: {cpu: 50m, memory: 64Mi}}
  artifacts:
    size: 20Gi # unless `artifacts` names a bucket or a claim

image:
  repository: gpucloud
  tag: "" # the chart's appVersion
  pullPolicy: "" # Kubernetes's default
  pullSecrets: []

# Only watch: no right to write, and no CRDs, agent or jobs.
readOnly: false
# Rights beyond scheduling, fleet health and usage. rights.yaml lists what each grants.
rights:
  sharing: [] # the namespaces of NVIDIA's device plugin and MIG manager
  secretNames: [] # the namespaces whose Secrets and ConfigMaps the submit form may list
  teams: false # create a team's namespace, or give an existing one its queue; a policy allows nothing else
  vms: false # migrate KubeVirt's VMs; watching them needs nothing more
  overflow: false
  pools: false
  autoscaling: false # ask a node autoscaler for nodes; also set settings.AUTOSCALE
  repair: false # privileged Jobs on any node, for resets, reboots and burn-ins
  exec: false # `gpuctl exec` and `port-forward` through the console: a list of namespaces, or true for all

checks:
  # The Pod Security level of health checks' pods. One with hostNetwork, IPC_LOCK or SYS_ADMIN needs `privileged`.
  podSecurity: baseline

# Set one of `bucket` and `claim`, unless readOnly.
artifacts:
  bucket: "" # s3://BUCKET[/PREFIX]
  claim: "" # a PersistentVolumeClaim; ReadWriteMany for more than one web replica
  # Run collection as a task on the workers, which settings.COLLECT_HOURS needs. They then mount the claim, which must
  # be ReadWriteMany, or need the same rights to the bucket as the web servers.
  collectOnWorkers: false
  # settings.SAVE_LOGS has the workers use the store too. If the claim is ReadWriteOnce, set this, and the web servers
  # and the workers are then kept on one node.
  readWriteOnce: false

web:
  replicas: 2
  resources: {requests: {cpu: 200m, memory: 256Mi}, limits: {memory: 1Gi}}
  serviceAccountAnnotations: {} # as in {eks.amazonaws.com/role-arn: ARN}
  podLabels: {}
  podAnnotations: {}
worker:
  replicas: 2
  resources: {requests: {cpu: 500m, memory: 512Mi}, limits: {memory: 2Gi}}
  serviceAccountAnnotations: {}
  podLabels: {}
  podAnnotations: {}
# The Job that migrates the database. A sidecar that never exits would keep it from ending, so these ask for none.
migrate:
  podLabels: {sidecar.istio.io/inject: "false"}
  podAnnotations: {linkerd.io/inject: disabled, vault.hashicorp.com/agent-inject: "false"}

# For the web servers and the workers. A pod has ten minutes to start.
probes:
  startup: {periodSeconds: 5, timeoutSeconds: 10, failureThreshold: 120}
  liveness: {periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6}
  readiness: {periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 3}

# From here to `agent`, for the web servers, the workers and the migration.
nodeSelector: {}
tolerations: []
priorityClassName: ""
# Certificate authorities to trust beside the public ones: PEM, under this key of a ConfigMap of yours.
trustedCAs: {configMap: "", key: ca.crt}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

agent:
  enabled: true
  telemetry: false # serve GPU readings, for nodes with no dcgm-exporter
  runtimeClassName: "" # for telemetry, nvidia under the GPU Operator from v25.10, unless that uses NRI
  nodeLabels: [] # keys of more labels that mark a GPU node, beside those in agent.yaml
  resources: {} # over those in agent.yaml
  podLabels: {}
  podAnnotations: {}

ingress:
  enabled: false
  className: ""
  # ingress-nginx refuses bodies over 1 MiB by default, and an artifact's chunk is larger. Other controllers ignore this.
  annotations: {nginx.ingress.kubernetes.io/proxy-body-size: 16m}
  tlsSecret: ""

# These need the Prometheus Operator.
prometheus:
  rules: false
  tokenSecret: "" # a Secret whose `token` is a viewer's API token; naming one adds a ServiceMonitor
  workerTokenSecret: "" # a Secret whose `token` is any random string; naming one adds a PodMonitor for the workers
  labels: {}
