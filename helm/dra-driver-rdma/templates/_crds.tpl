{{/* The fields of value that schema lacks, and that the API server would drop. One on each line, after path. */}}
{{- define "dra-driver-rdma.unknownFields" -}}
{{- if get .schema "x-kubernetes-preserve-unknown-fields" }}
{{- else if and (kindIs "map" .value) (hasKey .schema "properties") }}
  {{- range $key, $value := .value }}
    {{- $path := printf "%s.%s" $.path $key }}
    {{- if hasKey $.schema.properties $key }}
      {{- include "dra-driver-rdma.unknownFields" (dict "path" $path "value" $value "schema" (get $.schema.properties $key)) }}
    {{- else if not (kindIs "invalid" $value) }}
      {{- println $path }}
    {{- end }}
  {{- end }}
{{- else if and (kindIs "slice" .value) (hasKey .schema "items") }}
  {{- range $i, $value := .value }}
    {{- include "dra-driver-rdma.unknownFields" (dict "path" (printf "%s[%d]" $.path $i) "value" $value "schema" $.schema.items) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Fails if the cluster's CRD would drop a field of the value policies. "helm template" sees no cluster. */}}
{{- define "dra-driver-rdma.checkPolicies" -}}
{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "rdmapolicies.dra.rdma" }}
{{- $unknown := list }}
{{- range $version := dig "spec" "versions" list $crd }}
  {{- if eq $version.name "v1alpha1" }}
    {{- range $name, $spec := $.Values.policies }}
      {{- $input := dict "path" (printf "policies.%s" $name) "value" $spec "schema" $version.schema.openAPIV3Schema.properties.spec }}
      {{- $unknown = include "dra-driver-rdma.unknownFields" $input | splitList "\n" | compact | concat $unknown }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if $unknown }}
  {{- $fields := slice $unknown 0 (min 20 (len $unknown)) | join ", " }}
  {{- $command := "helm show crds CHART | kubectl apply --server-side --force-conflicts -f -" }}
  {{- fail (printf "the cluster's RDMAPolicy CRD would drop %s. Update the CRDs, which Helm never does: %s" $fields $command) }}
{{- end }}
{{- end }}
