# The chart's values on kind.
image:
  repository: localhost/dra-driver-rdma
  tag: kind
  pullPolicy: Never
nodesAreContainers: true
healthHoldDown: 5s
plugin:
  logLevel: 3
