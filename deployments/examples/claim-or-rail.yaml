# One RDMA device on any node, also where the GPUs' rails hold all NICs, as in a VM that
# has one VF for each GPU.
#
# A pod that takes a rail without its GPU strands that GPU: no AffinityClaimTemplate can
# have it until the pod ends. And Kueue refuses a claim with firstAvailable.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: rdma-or-rail
spec:
  spec:
    devices:
      requests:
      - name: rdma
        firstAvailable:
        - {name: single, deviceClassName: dra.rdma}
        - {name: rail, deviceClassName: rail.dra.rdma}
