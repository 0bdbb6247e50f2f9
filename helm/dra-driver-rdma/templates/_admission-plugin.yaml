{{- if .Values.admissionPolicy.enabled -}}
# RBAC cannot limit a DaemonSet's pod to its own node. This does, by the node
# name that the API server puts in the pod's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dra-driver-rdma-plugin
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [resource.k8s.io]
      apiVersions: [v1]
      resources: [resourceslices, resourceclaims/status]
      operations: [CREATE, UPDATE, DELETE]
  matchConditions:
  - name: plugin
    expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:dra-driver-rdma-plugin"
  variables:
  - name: node
    expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][0].orValue("")
  - name: isSlice
    expression: request.resource.resource == "resourceslices"
  # The status entries that belong to others, after and before the request.
  - name: others
    expression: >-
      [object, oldObject].map(claim, claim.?status.?devices.orValue([]).filter(device,
      device.driver != "dra.rdma" || device.pool.split("/")[0] != variables.node))
  validations:
  - expression: variables.node != ""
    message: the RDMA plugin must use the token of a pod that is bound to a node
    reason: Forbidden
  - expression: >-
      !variables.isSlice || [object, oldObject].all(slice, slice == null ||
      slice.spec.driver == "dra.rdma" && slice.spec.?nodeName.orValue("") == variables.node &&
      slice.spec.pool.name.split("/")[0] == variables.node)
    messageExpression: >-
      "the RDMA plugin on " + variables.node + " may write only that node's ResourceSlices and pools of driver dra.rdma"
    reason: Forbidden
  - expression: >-
      variables.isSlice ||
      object.?status.?allocation == oldObject.?status.?allocation &&
      object.?status.?reservedFor == oldObject.?status.?reservedFor &&
      variables.others[0].all(device, device in variables.others[1]) &&
      variables.others[1].all(device, device in variables.others[0])
    messageExpression: >-
      "the RDMA plugin on " + variables.node + " may change only the status.devices of that node and of driver dra.rdma"
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dra-driver-rdma-plugin
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
spec:
  policyName: dra-driver-rdma-plugin
  validationActions: [Deny]
{{- end }}
