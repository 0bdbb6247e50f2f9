{{- if .Values.controller.enabled -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dra-driver-rdma-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dra-driver-rdma-controller
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
rules:
- apiGroups: [dra.rdma]
  resources: [affinityclaimtemplates, rdmapolicies]
  verbs: [get, list, watch]
- apiGroups: [dra.rdma]
  resources: [affinityclaimtemplates/status, rdmapolicies/status]
  verbs: [update]
- apiGroups: [dra.rdma]
  resources: [rdmanodes]
  verbs: [list, watch, create, patch, delete]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaimtemplates]
  verbs: [get, list, watch, create, delete]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceslices]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dra-driver-rdma-controller
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dra-driver-rdma-controller}
subjects:
- {kind: ServiceAccount, name: dra-driver-rdma-controller, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dra-driver-rdma-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [dra-driver-rdma-controller, dra-driver-rdma-addresses]
  verbs: [get, update]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dra-driver-rdma-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dra-driver-rdma-controller}
subjects:
- {kind: ServiceAccount, name: dra-driver-rdma-controller, namespace: {{ .Release.Namespace | quote }}}
{{- /* Whoever may edit or view a namespace may do so with its AffinityClaimTemplates. */}}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dra-driver-rdma-{{ $role }}
  labels:
    {{- include "dra-driver-rdma.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
- apiGroups: [dra.rdma]
  resources: [affinityclaimtemplates]
  verbs: [{{ $verbs }}]
{{- end }}
{{- end }}
