apiVersion: dra.rdma/v1alpha1
kind: RDMAPolicy
metadata:
  name: addresses
spec:
  rails: {mode: FollowGPUs, podsPerGPU: 2}
  health: {degraded: Unhealthy, windowSeconds: 600}
  virtualFunctions:
  - {match: {vendors: [15b3], netdevs: ["rail*"]}, count: 8}
  rules:
  - name: rails
    trafficClass: 106
    expectedRateGbps: 400
    interface:
      mode: Macvlan
      addresses:
      - cidrs: [10.0.0.0/16, 10.1.0.0/16]
        startOffset: 256
        perNode: 32
        gatewayOffset: -2
        routes: [10.0.0.0/13]
      - {fromHost: true, family: IPv6, startOffset: 4294967296}
  - {name: best-effort, trafficClass: 0}
status:
  observedGeneration: 1
  nodes: 3
  conditions:
  - {type: Addresses, status: "True", reason: Granted, message: "", observedGeneration: 1, lastTransitionTime: "2026-12-29T00:00:00Z"}
