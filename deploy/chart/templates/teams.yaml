{{- /* A Namespace's labels and annotations decide its Pod Security level, and what its jobs may ask for. */}}
{{- if and .Values.rights.teams (not .Values.readOnly) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: gpucloud-teams}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: by-the-console
      expression: request.userInfo.username == 'system:serviceaccount:gpucloud-system:gpucloud-web'
  variables:
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata"
    - name: oldLabels
      expression: variables.before.?labels.orValue({})
  validations:
    - expression: >-
        !object.metadata.name.matches(
        '^(default|gpu-operator|kubevirt|cert-manager|openshift|(kube|gpucloud|openshift|nvidia)-.*|.*-system)$')
      message: the console may not touch a system namespace
      reason: Forbidden
    - expression: variables.labels[?'gpucloud.dev/queue'].orValue('') == object.metadata.name
      message: the console may only give a namespace the queue of its own name
      reason: Forbidden
    - expression: >-
        [variables.labels, variables.oldLabels].all(labels, labels.all(key,
        key in ['gpucloud.dev/queue', 'kubernetes.io/metadata.name']
        || variables.labels[?key] == variables.oldLabels[?key]))
        && object.metadata.?annotations.orValue({}) == variables.before.?annotations.orValue({})
        && object.metadata.?finalizers.orValue([]) == variables.before.?finalizers.orValue([])
        && object.metadata.?ownerReferences.orValue([]) == variables.before.?ownerReferences.orValue([])
      message: the console may change nothing of a namespace but the label gpucloud.dev/queue
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: gpucloud-teams}
spec:
  policyName: gpucloud-teams
  validationActions: [Deny]
{{- end }}
