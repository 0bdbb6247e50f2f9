apiVersion: dra.rdma/v1alpha1
kind: RDMAPolicy
metadata:
  name: every-field
spec:
  priority: 10
  nodeSelector:
    matchLabels: {gpu: h100}
    matchExpressions: [{key: rack, operator: In, values: [r1]}]
  rails:
    mode: Auto
    topology: <system version="1"><cpu numaid="0"><pci busid="0000:13:00.0" class="0x030200"/></cpu></system>
    accelerators: [{class: "1200", vendor: "0x1DA3", deviceID: "1020"}]
  softRoCE:
    match: [{netdevs: [eth1]}]
  rules:
  - name: vfs
    match:
      vendors: [15b3]
      deviceIDs: ["0x101E"]
      drivers: [mlx5_core]
      linkLayers: [ethernet]
      functions: [VF]
      pfNames: [ens1np0]
      pfAddresses: ["3b:00.0"]
      vfRange: 0,2-5
      netdevs: [ens1v0]
      pciAddresses: ["0000:3b:00.2"]
      pkeys: ["8001"]
      acpiIndexes: ["101"]
    access: Dedicated
    pool: compute
    namespaces: [team-a]
    interface:
      mode: Move
      mtu: 4200
      ipam: {type: host-local, ranges: [[{subnet: 10.1.0.0/16}]]}
    umad: false
    issm: true
    memlock: 16Gi
    limits: {hcaHandles: 0, hcaObjects: 2000}
  - name: old-pool
    access: Dedicated
    interface: {mode: External}
    devicePlugin:
      resourceName: example.com/vf
      sriov: true
      additionalInfo: {"*": {rack: r1}}
  - {name: all, access: Shared, bundle: true, shares: 4, interface: {mode: None}}
  - {name: vlan, interface: {mode: VLAN, vlans: [100, 101]}}
  - {name: partition, interface: {mode: IPoIB, pkey: "0x8001"}}
  - {name: macvlan, interface: {mode: Macvlan}}
  - {name: ipvlan, interface: {mode: IPvlan}}
  - {name: rest, access: None}
status:
  observedGeneration: 1
  nodes: 3
  conditions:
  - {type: Valid, status: "True", reason: Valid, message: "", observedGeneration: 1, lastTransitionTime: "2026-12-25T00:00:00Z"}
