# Two RoCE rails on any number of nodes. roce-rails.yaml has a workload for them.
apiVersion: dra.rdma/v1alpha1
kind: RDMAPolicy
metadata:
  name: roce-rails
spec:
  rules:
  - name: rails
    match: {linkLayers: [Ethernet]} # Narrow this if the nodes have other RoCE NICs.
    trafficClass: 106 # DSCP 26 with ECN. Use your fabric's lossless class.
    interface:
      mode: Macvlan
      addresses:
      - cidrs: [10.10.0.0/16, 10.11.0.0/16] # One for each rail.
        startOffset: 256 # The hosts and routers have addresses below this.
