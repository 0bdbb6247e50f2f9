# The chart's values in the lab.
image:
  pullPolicy: Never
healthHoldDown: 5s
plugin:
  logLevel: 3
# Most specs load the first node, so the controller keeps to the second.
controller:
  nodeSelector:
    kubernetes.io/hostname: node-2
deviceInfo:
  enabled: true
