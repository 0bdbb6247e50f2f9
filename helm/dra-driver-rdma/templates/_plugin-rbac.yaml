apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dra-driver-rdma-plugin
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
rules:
- apiGroups: [resource.k8s.io]
  resources: [resourceslices]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/status]
  verbs: [update, patch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/driver]
  resourceNames: [dra.rdma]
  verbs: ["associated-node:update", "associated-node:patch"]
- apiGroups: [""]
  resources: [pods]
  verbs: [get]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: ["", events.k8s.io]
  resources: [events]
  verbs: [create, patch]
- apiGroups: [dra.rdma]
  resources: [rdmanodes, rdmapolicies]
  verbs: [get, list, watch]
- apiGroups: [dra.rdma]
  resources: [rdmanodes/status]
  verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dra-driver-rdma-plugin
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dra-driver-rdma-plugin}
subjects:
- {kind: ServiceAccount, name: dra-driver-rdma-plugin, namespace: {{ .Release.Namespace | quote }}}
{{- if .Values.admissionPolicy.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dra-driver-rdma-node-condition
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
rules:
- apiGroups: [""]
  resources: [nodes/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dra-driver-rdma-node-condition
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dra-driver-rdma-node-condition}
subjects:
- {kind: ServiceAccount, name: dra-driver-rdma-plugin, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
