# What each service account may do. A grant holds in the whole cluster unless it names namespaces.
# `when` is `always`, `writing` (unless readOnly), or a key of `rights` in values.yaml.
# `gpuctl doctor` checks a worker's rights against this list, through the link controllers/doctor/rights.yaml.

# Watching
- who: [web, worker]
  when: always
  rules:
    - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list]}
    - apiGroups: [gpucloud.dev]
      resources: &ours
        [gpujobs, gpugroups, gpuqueues, gputopologies, noderepairs, faultlogs, gpuclaims, providers, machinepools,
         gpureservations, machines, sites, sharedquotas, healthchecks, checkruns, checklogs, maintenances]
      verbs: [get, list]
    - {apiGroups: [kubevirt.io], resources: &vms [virtualmachineinstances, virtualmachineinstancemigrations], verbs: [get, list]}
    - {apiGroups: [kubevirt.io], resources: [kubevirts], verbs: [list]}
    - {apiGroups: [migrations.kubevirt.io], resources: [migrationpolicies], verbs: [list]}
    - {apiGroups: [""], resources: [namespaces], verbs: [list]} # their labels choose a migration's policy
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
    # What a repair or a check needs of NVIDIA's stack.
    - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
    - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
    # The GPUs of DRA nodes, for a reservation's preview.
    - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims, deviceclasses], verbs: [list]}
- who: [web, worker]
  when: always
  namespaces: [gpucloud-system]
  rules:
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
- who: [web]
  when: always
  rules:
    - {apiGroups: [""], resources: [events], verbs: [list]}
    - {apiGroups: [""], resources: [pods/log], verbs: [get]}
- who: [worker]
  when: always
  rules:
    - {apiGroups: [""], resources: [nodes, pods], verbs: [watch]}
    - {apiGroups: [gpucloud.dev], resources: *ours, verbs: [watch]}
    - {apiGroups: [kubevirt.io], resources: *vms, verbs: [watch]}
    - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims, deviceclasses], verbs: [list, watch]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [list, watch]}
    - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
    # What kube-scheduler's filters read, beside nodes and pods.
    - {apiGroups: [""], resources: [namespaces, persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
    - apiGroups: [storage.k8s.io]
      resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
      verbs: [list, watch]
    - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.run.ai]
      resources: [podgroups]
      verbs: [get, list, watch]
    - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
    - {apiGroups: [kueue.x-k8s.io], resources: [workloadpriorityclasses], verbs: [get, list, watch]}
    # The owners of gated pods.
    - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch]}
    - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch]}
    - {apiGroups: [kubeflow.org], resources: [pytorchjobs], verbs: [get, list, watch]}
    - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, list, watch]}
    - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: [get, list, watch]}
- who: [worker]
  when: always
  namespaces: [gpucloud-system, kube-node-lease]
  rules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
- who: [worker]
  when: always
  namespaces: [gpucloud-system]
  rules:
    - {apiGroups: [""], resources: [events], verbs: [list, watch]} # the agents' signals

# Making a job's pod
- who: [web, worker]
  when: writing
  rules:
    - {apiGroups: [""], resources: [namespaces], verbs: [get]} # what operators allow there
    - {apiGroups: [""], resources: [limitranges], verbs: [list]}
- who: [worker]
  when: writing
  rules:
    - {apiGroups: [""], resources: [configmaps], verbs: [get]} # for envFrom

# Acting for people
- who: [web]
  when: writing
  rules:
    - {apiGroups: [""], resources: [nodes], verbs: [patch]}
    # Only as dry runs, which RBAC cannot tell apart: to check a job's pod, and to preview a drain.
    - {apiGroups: [""], resources: [pods, pods/eviction], verbs: [create]}
    - {apiGroups: [""], resources: [secrets], verbs: [get]} # to refuse a job that names a service account's token
    - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list]} # the submit form offers them
    - {apiGroups: [gpucloud.dev], resources: [gpujobs], verbs: [create, patch, delete]}
    - {apiGroups: [gpucloud.dev], resources: [noderepairs], verbs: [create, patch]}
    - {apiGroups: [gpucloud.dev], resources: [maintenances], verbs: [create, patch, delete]}
    - {apiGroups: [gpucloud.dev], resources: [checkruns], verbs: [create]}
    - apiGroups: [gpucloud.dev]
      resources: [gpuqueues, gpureservations, providers, machinepools, sites, sharedquotas]
      verbs: [create, patch, delete]
- who: [web]
  when: writing
  namespaces: [gpucloud-system]
  rules:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [gpucloud-installation], verbs: [patch]} # the pause

# Leading
- who: [worker]
  when: writing
  rules:
    - {apiGroups: [""], resources: [nodes, pods/status], verbs: [patch]}
    - {apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}
    - {apiGroups: [""], resources: [pods/log], verbs: [get]}
    - {apiGroups: [""], resources: [pods/eviction, services], verbs: [create]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
    - {apiGroups: [""], resources: [secrets], verbs: [get, create, delete]} # jobs' tokens
    - {apiGroups: [batch], resources: [jobs], verbs: [patch]}
    # To suspend the owner of a gang that is taken down, and to resume it.
    - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [patch]}
    - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [patch]}
    - {apiGroups: [kubeflow.org], resources: [pytorchjobs], verbs: [patch]}
    - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: [patch]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [get, create]}
    - {apiGroups: [gpucloud.dev], resources: [gpujobs], verbs: [create, patch, delete]} # an array's copies
    - {apiGroups: [gpucloud.dev], resources: [gpugroups, noderepairs, faultlogs], verbs: [create, patch, delete]}
    - {apiGroups: [gpucloud.dev], resources: [checkruns, checklogs], verbs: [create, patch, delete]}
    - {apiGroups: [gpucloud.dev], resources: [maintenances/status], verbs: [update]}
    - {apiGroups: [gpucloud.dev], resources: [gpuclaims], verbs: [patch, delete]}
    - {apiGroups: [gpucloud.dev], resources: [providers, machinepools], verbs: [patch, delete]}
    - apiGroups: [gpucloud.dev]
      resources:
        [gpujobs/status, gpugroups/status, noderepairs/status, gpuclaims/status, providers/status, machinepools/status,
         gpureservations/status, sites/status, sharedquotas/status, healthchecks/status, checkruns/status,
         gpuqueues/status]
      verbs: [update]
- who: [worker]
  when: writing
  namespaces: [gpucloud-system]
  rules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, update]}
    - {apiGroups: [""], resources: [configmaps], verbs: [create, patch]}

# Each of these is off until values.yaml asks for it.
- who: [web]
  when: sharing
  rules:
    - {apiGroups: [gpucloud.dev], resources: [gpuclaims], verbs: [create, patch]}
    - {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [list]}
- who: [web]
  when: sharing
  namespaces: sharing
  rules:
    - {apiGroups: [""], resources: [configmaps], verbs: [get]}
- who: [worker]
  when: sharing
  rules:
    - {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [list, patch]}
- who: [worker]
  when: sharing
  namespaces: sharing
  rules:
    - {apiGroups: [""], resources: [configmaps], verbs: [get, create, patch]}
- who: [web]
  when: secretNames
  namespaces: secretNames
  rules:
    # The submit form asks only for their metadata, but RBAC cannot tell that from a list of their contents.
    - {apiGroups: [""], resources: [secrets, configmaps], verbs: [list]}
- who: [web]
  when: teams
  rules:
    # RBAC cannot limit these to one label. The admission policy in templates/teams.yaml does.
    - {apiGroups: [""], resources: [namespaces], verbs: [create, patch]}
- who: [web]
  when: vms
  rules:
    - {apiGroups: [kubevirt.io], resources: [virtualmachineinstancemigrations], verbs: [create, delete]}
- who: [web]
  when: exec
  namespaces: exec
  rules:
    # A websocket begins with a GET. From Kubernetes 1.35 it needs `create` as well.
    - {apiGroups: [""], resources: [pods/exec, pods/portforward], verbs: [get, create]}
- who: [worker]
  when: overflow
  rules:
    - {apiGroups: [""], resources: [nodes, pods/binding], verbs: [create]}
    - {apiGroups: [""], resources: [nodes], resourceNames: [gpucloud-overflow], verbs: [delete]}
    - {apiGroups: [""], resources: [nodes/status], resourceNames: [gpucloud-overflow], verbs: [patch]}
    - {apiGroups: [""], resources: [configmaps], verbs: [get]} # those in the variables of a pod that goes out
- who: [worker]
  when: overflow
  namespaces: [kube-node-lease]
  rules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpucloud-overflow], verbs: [patch]}
- who: [worker]
  when: pools
  rules:
    - {apiGroups: [""], resources: [nodes], verbs: [delete]}
    - {apiGroups: [gpucloud.dev], resources: [machines], verbs: [create, patch, delete]}
    - {apiGroups: [gpucloud.dev], resources: [machines/status], verbs: [update]}
- who: [worker]
  when: pools
  namespaces: [kube-system]
  rules:
    - {apiGroups: [""], resources: [secrets], verbs: [patch]} # bootstrap tokens
- who: [worker]
  when: pools
  namespaces: [kube-public]
  rules:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get]}
- who: [worker]
  when: repair
  namespaces: [gpucloud-repair]
  rules:
    - {apiGroups: [batch], resources: [jobs], verbs: [create, delete]}
- who: [worker]
  when: autoscaling
  namespaces: [gpucloud-autoscaling]
  rules:
    - {apiGroups: [""], resources: [events], verbs: [list]} # the autoscaler's answers to placeholder pods
    - {apiGroups: [""], resources: [podtemplates], verbs: [list, create, delete]}
    - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list, create, delete]}
