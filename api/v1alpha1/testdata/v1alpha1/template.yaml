apiVersion: dra.rdma/v1alpha1
kind: AffinityClaimTemplate
metadata:
  name: every-field
  namespace: default
spec:
  count: 2
  gpu:
    deviceClassName: gpu.nvidia.com
    selectors: [{cel: {expression: 'device.attributes["gpu.nvidia.com"].architecture == "Hopper"'}}]
    config: [{opaque: {driver: gpu.nvidia.com, parameters: {kind: GpuConfig, sharing: {strategy: TimeSlicing}}}}]
  rdma:
    deviceClassName: rail.dra.rdma
    maxDistance: root
    rails: [2, 0]
    sameNUMA: true
    selectors: [{cel: {expression: 'device.attributes["dra.rdma"].rateGbps >= 400'}}]
    config:
    - opaque:
        driver: dra.rdma
        parameters: {apiVersion: dra.rdma/v1alpha1, kind: DeviceConfig, interfaceName: rail, attachInterface: true, environment: false}
status:
  observedGeneration: 1
  nodes: 3
  distance: root
  distances: [{distance: switch, nodes: 2}, {distance: root, nodes: 1}]
  conditions:
  - type: Ready
    status: "True"
    reason: UpToDate
    message: "Pods can use resourceClaimTemplateName: every-field"
    observedGeneration: 1
    lastTransitionTime: "2026-12-25T00:00:00Z"
