{{- $version := "" }}
{{- if semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version }}
{{- $version = "v1" }}
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" }}
{{- $version = "v1beta1" }}
{{- end }}
{{- /* "helm upgrade --reuse-values" from a chart without dropNetRaw leaves it unset. */}}
{{- if and $version .Values.admissionPolicy.enabled (dig "dropNetRaw" true .Values.admissionPolicy) }}

{{- /*
A pod names claims and resources, and not classes. So there is one policy for each kind of object that links the two,
which the API server evaluates once for each such object. "uses" tells whether container c gets a device through params.
*/}}
{{- $byClaim := `c.?resources.?claims.orValue([]).exists(used, used.name in variables.podClaims && variables.requests.exists(name, used.?request.orValue(name).split("/")[0] == name))` }}
{{- $requests := `%s.?devices.?requests.orValue([]).filter(r, (r.?firstAvailable.orValue([]).map(s, s.deviceClassName) + [r.?exactly.?deviceClassName.orValue("")]).exists(class, ("." + class).endsWith(".dra.rdma"))).map(r, r.name)` }}
{{- $sources := list
  (dict "name" "claim" "apiVersion" "resource.k8s.io/v1" "kind" "ResourceClaim" "field" "resourceClaimName" "requests" (printf $requests "params.spec"))
  (dict "name" "template" "apiVersion" "resource.k8s.io/v1" "kind" "ResourceClaimTemplate" "field" "resourceClaimTemplateName" "requests" (printf $requests "params.spec.spec"))
  (dict "name" "affinity" "apiVersion" "dra.rdma/v1alpha1" "kind" "AffinityClaimTemplate" "field" "resourceClaimTemplateName")
  (dict "name" "resource" "apiVersion" "resource.k8s.io/v1" "kind" "DeviceClass") }}
{{- range $sources }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: dra-driver-rdma-drop-net-raw-{{ .name }}
  labels:
    {{- include "dra-driver-rdma.labels" $ | nindent 4 }}
spec:
  # The plugin refuses a container that this policy has missed.
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  paramKind: {apiVersion: {{ .apiVersion }}, kind: {{ .kind }}}
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
  - name: names-params
    expression: >-
      {{- if .field }}
      params != null && object.spec.?resourceClaims.orValue([]).exists(c, c.?{{ .field }}.orValue("") == params.metadata.name)
      {{- else }}
      params != null && ("." + params.metadata.name).endsWith(".dra.rdma")
      {{- end }}
  - name: is-restricted
    expression: "!object.spec.?hostNetwork.orValue(false) && object.spec.?hostUsers.orValue(true)"
  variables:
  {{- if .field }}
  - name: podClaims
    expression: object.spec.resourceClaims.filter(c, c.?{{ .field }}.orValue("") == params.metadata.name).map(c, c.name)
  {{- end }}
  {{- if .requests }}
  - name: requests
    expression: {{ quote .requests }}
  {{- else if not .field }}
  - name: resources
    expression: '["deviceclass.resource.kubernetes.io/" + params.metadata.name, string(params.spec.?extendedResourceName.orValue(""))]'
  {{- end }}
  - name: users
    expression: >-
      (object.spec.?initContainers.orValue([]) + object.spec.containers).filter(c,
      {{- if .requests }}
      {{ $byClaim }}
      {{- else if .field }}
      c.?resources.?claims.orValue([]).exists(used, used.name in variables.podClaims && !used.?request.orValue("").startsWith("gpu"))
      {{- else }}
      variables.resources.exists(name, name in c.?resources.?limits.orValue({}) || name in c.?resources.?requests.orValue({}))
      {{- end }}
      ).map(c, c.name)
  # A container that shares processes with a user can take the open device from it.
  - name: targets
    expression: >-
      (object.spec.?initContainers.orValue([]) + object.spec.containers).filter(c,
      (c.name in variables.users || variables.users.size() > 0 && (object.spec.?shareProcessNamespace.orValue(false) || object.spec.?hostPID.orValue(false))) &&
      !c.?securityContext.?privileged.orValue(false) &&
      !(c.?securityContext.?capabilities.?add.orValue([]) + c.?securityContext.?capabilities.?drop.orValue([])).exists(name,
      name.upperAscii() in ["NET_RAW", "ALL"])).map(c, c.name)
  mutations:
  {{- range list "initContainers" "containers" }}
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        object.spec.?{{ . }}.orValue([]).transformList(i, c, c.name in variables.targets,
        JSONPatch{op: "add", path: "/spec/{{ . }}/" + string(i) + "/securityContext" +
        (!has(c.securityContext) ? "" : !has(c.securityContext.capabilities) ? "/capabilities" :
        !has(c.securityContext.capabilities.drop) ? "/capabilities/drop" : "/capabilities/drop/-"),
        value: !has(c.securityContext) ? dyn({"capabilities": {"drop": ["NET_RAW"]} }) :
        !has(c.securityContext.capabilities) ? dyn({"drop": ["NET_RAW"]}) :
        !has(c.securityContext.capabilities.drop) ? dyn(["NET_RAW"]) : dyn("NET_RAW")})
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: dra-driver-rdma-drop-net-raw-{{ .name }}
  labels:
    {{- include "dra-driver-rdma.labels" $ | nindent 4 }}
spec:
  policyName: dra-driver-rdma-drop-net-raw-{{ .name }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
{{- end }}
{{- end }}
