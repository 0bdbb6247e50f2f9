# A claim that exists apart from its pod, for a RoCE device with a routable GID.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: roce
spec:
  devices:
    requests:
    - name: rdma
      exactly:
        deviceClassName: dra.rdma
        selectors:
        - cel:
            expression: >-
              device.attributes["dra.rdma"].linkLayer == "Ethernet" &&
              device.attributes["dra.rdma"].gid == "routable"
---
apiVersion: v1
kind: Pod
metadata:
  name: single
spec:
  resourceClaims:
  - name: rdma
    resourceClaimName: roce
  containers:
  - name: main
    # Any image that has rdma-core's libraries and tools. This one is the lab's.
    image: localhost/rdma-workload:lab
    command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
    resources:
      claims:
      - name: rdma
    securityContext:
      runAsUser: 1000
      runAsNonRoot: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
