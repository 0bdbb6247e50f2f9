{{- if .Values.admissionPolicy.enabled -}}
{{- $crd := .Files.Get "crds/dra.rdma_rdmapolicies.yaml" | fromYaml }}
{{- $match := (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec.properties.rules.items.properties.match }}
{{- $fields := keys $match.properties | sortAlpha | concat (list "nodeSelector" "matchLabels" "matchExpressions" "rules" "namespaces" "match") -}}
# A template can render "namespaces:" with no value. The CRD refuses an empty list, but cannot refuse a null.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dra-driver-rdma-policy-nulls
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [dra.rdma]
      apiVersions: ["*"]
      resources: [rdmapolicies]
      operations: [CREATE, UPDATE]
  matchConditions:
  - name: spec-changes
    expression: oldObject == null || dyn(object).?spec != dyn(oldObject).?spec
  variables:
  - name: spec
    expression: dyn(object).?spec.orValue({})
  - name: parents
    expression: >-
      ("rules" in variables.spec && variables.spec["rules"] != null ? variables.spec["rules"] : dyn([])) +
      variables.spec.?virtualFunctions.orValue([])
  # The spec, its rules and entries of virtualFunctions, and every match.
  - name: objects
    expression: >-
      [variables.spec] + variables.parents + variables.spec.?softRoCE.?match.orValue([]) +
      variables.parents.filter(p, "match" in p && p["match"] != null).map(p, p["match"])
  # "kubectl apply" updates by a patch, in which a null deletes the field. Only its copy of the file shows that.
  - name: applied
    expression: >-
      [oldObject, object].map(o, o == null ? "" :
      string(dyn(o).metadata.?annotations[?"kubectl.kubernetes.io/last-applied-configuration"].orValue("")))
  - name: nulls
    expression: >-
      variables.objects.map(o, o.filter(key, o[key] == null)).filter(keys, keys.size() > 0).map(keys, string(keys[0])) +
      (variables.applied[0] == variables.applied[1] ? [] :
      variables.applied[1].findAll('"({{ join "|" $fields }})":null', 1).map(text, text.split('"')[1]))
  validations:
  - expression: variables.nulls.size() == 0
    messageExpression: >-
      "the field " + variables.nulls[0] + " is null, which would lift its restriction: fill it in, or leave it out if all are meant"
    reason: Invalid
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dra-driver-rdma-policy-nulls
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
spec:
  policyName: dra-driver-rdma-policy-nulls
  validationActions: [Deny]
{{- end }}
