# Gives every NVIDIA NIC named rail* eight VFs, and each pod one of its own, with an address.
# Preview it with: kubectl rdma inspect node NAME --policy policy-vfs.yaml
apiVersion: dra.rdma/v1alpha1
kind: RDMAPolicy
metadata:
  name: vfs
spec:
  virtualFunctions:
  - match: {vendors: ["15b3"], netdevs: ["rail*"]}
    count: 8
  rules:
  - name: vfs
    match: {pfNames: ["rail*"]}
    access: Dedicated
    interface:
      mode: Move
      addresses:
      - cidrs: [10.40.0.0/16]
        startOffset: 256 # Hosts and routers stay below this.
        perNode: 64      # One for each VF of a node with eight NICs.
