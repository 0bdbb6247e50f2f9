{{/* A cluster has room for one release, so names do not depend on the release's. */}}
{{- define "dra-driver-rdma.name" -}}
dra-driver-rdma
{{- end }}

{{- define "dra-driver-rdma.labels" -}}
app.kubernetes.io/name: dra-driver-rdma
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
{{- end }}

{{- define "dra-driver-rdma.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{/* The value platform, or what the cluster shows itself to be. Only its nodes tell of Talos. */}}
{{- define "dra-driver-rdma.platform" -}}
{{- $platform := .Values.platform | default "auto" }}
{{- if ne $platform "auto" }}
{{- else if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
{{- $platform = "openshift" }}
{{- else if contains "-gke." .Capabilities.KubeVersion.Version }}
{{- $platform = "gke" }}
{{- else }}
{{- $platform = "generic" }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- if hasPrefix "Talos" (dig "status" "nodeInfo" "osImage" "" .) }}
{{- $platform = "talos" }}
{{- end }}
{{- end }}
{{- end }}
{{- $platform }}
{{- end }}

{{/* The directories that differ by platform, as YAML. A value that is not the chart's default is kept. */}}
{{- define "dra-driver-rdma.platformDirs" -}}
{{- $defaults := dict "bin" "/opt/cni/bin" "conf" "/etc/cni/net.d" "hook" "" }}
{{- $dirs := dict "bin" .Values.cni.binDir "conf" .Values.cni.confDir "hook" (.Values.hookDir | default "") }}
{{- /* GKE's /opt is read-only, and from 1.14 Talos mounts the kubelet's directory noexec. */}}
{{- $platforms := dict
  "gke" (dict "bin" "/home/kubernetes/bin")
  "openshift" (dict "bin" "/var/lib/cni/bin" "conf" "/etc/kubernetes/cni/net.d")
  "talos" (dict "hook" "/opt/dra-driver-rdma") }}
{{- range $name, $dir := get $platforms (include "dra-driver-rdma.platform" .) | default dict }}
{{- if eq (get $dirs $name | toString) (get $defaults $name) }}
{{- $_ := set $dirs $name $dir }}
{{- end }}
{{- end }}
{{- toYaml $dirs }}
{{- end }}

{{/* The plugin's host directories, as a list of volumes with their mounts. It takes Values and dirs. */}}
{{- define "dra-driver-rdma.hostDirs" -}}
{{- $dirs := .dirs }}
{{- $kubelet := clean .Values.kubeletDir }}
{{- /* Not all of plugins: a copy of the CSI mounts there would keep their disks busy. */}}
- name: plugin
  path: {{ printf "%s/plugins/dra.rdma" $kubelet | quote }}
  {{- if .Values.nodesAreContainers }}
  mount: {mountPropagation: Bidirectional}
  {{- end }}
- {name: plugins-registry, path: {{ printf "%s/plugins_registry" $kubelet | quote }}}
- {name: pod-resources, path: {{ printf "%s/pod-resources" $kubelet | quote }}, mount: {readOnly: true}}
- {name: cdi, path: {{ clean .Values.cdiDir | quote }}}
- {name: nri, path: {{ dir .Values.nriSocket | quote }}}
- {name: netns, path: /var/run/netns, mount: {mountPropagation: HostToContainer}}
{{- with $dirs.hook }}
- {name: hook, path: {{ clean . | quote }}}
{{- end }}
{{- with $dirs.bin }}
- {name: cni-bin, path: {{ quote . }}, mount: {mountPath: /opt/cni/bin, readOnly: true}}
{{- end }}
{{- with $dirs.conf }}
- {name: cni-conf, path: {{ quote . }}, mount: {mountPath: /etc/cni/net.d, readOnly: true}}
{{- end }}
{{- if .Values.deviceInfo.enabled }}
- {name: device-info, path: /var/run/k8s.cni.cncf.io/devinfo/dp}
{{- end }}
{{- end }}
