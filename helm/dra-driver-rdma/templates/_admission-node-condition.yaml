{{- if .Values.admissionPolicy.enabled -}}
# A write to a Node's status can change its labels, addresses and readiness. So
# the plugin has that right only together with the policy that confines it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dra-driver-rdma-node-condition
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [nodes/status]
      operations: [UPDATE]
  matchConditions:
  - name: plugin
    expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:dra-driver-rdma-plugin"
  variables:
  - name: node
    expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][0].orValue("")
  # Fields are compared by key, so that those of later Kubernetes releases are covered too.
  - name: after
    expression: dyn(object)
  - name: before
    expression: dyn(oldObject)
  validations:
  - expression: variables.node != "" && oldObject.metadata.name == variables.node
    message: the RDMA plugin may change only the Node that its pod is bound to
    reason: Forbidden
  # The API server itself keeps managedFields, and ignores those of a status write.
  - expression: >-
      variables.after.?spec == variables.before.?spec &&
      [variables.after.metadata, variables.before.metadata].all(fields, fields.all(key,
      key == "managedFields" || variables.after.metadata[?key] == variables.before.metadata[?key]))
    message: the RDMA plugin may not change a Node's metadata or spec
    reason: Forbidden
  - expression: >-
      [variables.after.status, variables.before.status].all(fields, fields.all(key,
      key == "conditions" || variables.after.status[?key] == variables.before.status[?key])) &&
      variables.after.status.?conditions.orValue([]).filter(c, c.type != "RDMADegraded") ==
      variables.before.status.?conditions.orValue([]).filter(c, c.type != "RDMADegraded")
    message: of a Node's status, the RDMA plugin may change only the condition RDMADegraded
    reason: Forbidden
  # Every watcher of Nodes receives what is written here.
  - expression: >-
      variables.after.status.?conditions.orValue([]).filter(c, c.type == "RDMADegraded").size() <= 1 &&
      variables.after.status.?conditions.orValue([]).all(c, c.type != "RDMADegraded" ||
      c.status in ["True", "False", "Unknown"] && c.?reason.orValue("").size() <= 1024 && c.?message.orValue("").size() <= 32768)
    message: a Node has one condition RDMADegraded, which is True, False or Unknown, with a short reason and message
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dra-driver-rdma-node-condition
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
spec:
  policyName: dra-driver-rdma-node-condition
  validationActions: [Deny]
{{- end }}
