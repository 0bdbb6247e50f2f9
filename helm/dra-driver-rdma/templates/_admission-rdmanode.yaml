{{- if .Values.admissionPolicy.enabled -}}
# A plugin reports on its own node only. The API server ignores all but the status in such a write.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dra-driver-rdma-rdmanode-status
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [dra.rdma]
      apiVersions: ["*"]
      resources: [rdmanodes/status]
      operations: [UPDATE]
  matchConditions:
  - name: plugin
    expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:dra-driver-rdma-plugin"
  variables:
  - name: node
    expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][0].orValue("")
  validations:
  - expression: variables.node != ""
    message: the RDMA plugin must use the token of a pod that is bound to a node
    reason: Forbidden
  - expression: request.name == variables.node
    messageExpression: >-
      "the RDMA plugin on " + variables.node + " may write only the status of that node's RDMANode"
    reason: Forbidden
---
# The blocks of a deleted RDMANode go to other nodes, whose pods would then get the addresses of running ones.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dra-driver-rdma-rdmanode-deletion
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [dra.rdma]
      apiVersions: ["*"]
      resources: [rdmanodes]
      operations: [DELETE]
  validations:
  - expression: size(oldObject.?spec.?blocks.orValue([])) == 0 || oldObject.?spec.?goneSince.hasValue()
    messageExpression: >-
      "pods on " + oldObject.metadata.name + " may have addresses from its blocks: delete the Node first, or take
      interface.addresses out of its RDMAPolicy and let its pods end"
    reason: Forbidden
{{- range list "status" "deletion" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dra-driver-rdma-rdmanode-{{ . }}
  labels:
    {{- include "dra-driver-rdma.labels" $ | nindent 4 }}
spec:
  policyName: dra-driver-rdma-rdmanode-{{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
