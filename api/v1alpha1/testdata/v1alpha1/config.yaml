apiVersion: dra.rdma/v1alpha1
kind: DeviceConfig
interfaceName: fabric
attachInterface: true
environment: false
