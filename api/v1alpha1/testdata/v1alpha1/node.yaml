apiVersion: dra.rdma/v1alpha1
kind: RDMANode
metadata:
  name: every-field
spec:
  goneSince: "2026-12-29T00:00:00Z"
  blocks:
  - {cidr: 10.0.0.0/16, first: 10.0.1.0, last: 10.0.1.15, conflicts: [10.0.1.7]}
  - {cidr: "fd00::/64", first: "fd00::1:0:0", last: "fd00::1:0:f"}
status:
  needs:
  - {cidr: 10.0.0.0/16, startOffset: 256, size: 16}
  - {cidr: "fd00::/64", startOffset: 4294967296, size: 16}
  ports:
  - id: "0000:3b:00.0"
    position: 0
    addresses: [10.0.0.7/16, "fd00::7/64"]
    gateways: [10.0.0.1, "fe80::1"]
    degraded: pcie
  usage: {blocks: 2, waiting: 0, addresses: 31, used: 3}
