# Generated from helm/dra-driver-rdma by "make generate". Do not edit, except to
# name the image that you built with "make image".
apiVersion: v1
kind: Namespace
metadata:
  name: dra-driver-rdma
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# Source: dra-driver-rdma/crds/dra.rdma_affinityclaimtemplates.yaml
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: affinityclaimtemplates.dra.rdma
spec:
  group: dra.rdma
  names:
    categories:
    - rdma
    kind: AffinityClaimTemplate
    listKind: AffinityClaimTemplateList
    plural: affinityclaimtemplates
    shortNames:
    - act
    singular: affinityclaimtemplate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.count
      name: Count
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Satisfiable")].status
      name: Satisfiable
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.distance
      name: Distance
      type: string
    - jsonPath: .status.conditions[?(@.type=="Satisfiable")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Template
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Satisfiable")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          AffinityClaimTemplate asks for GPUs, each with its own nearest NICs. The controller keeps a ResourceClaimTemplate
          of the same name in step with it, and pods refer to that.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: AffinityClaimTemplateSpec says what each pod gets. A change
              applies to pods that are created after it.
            properties:
              count:
                description: 'Count is the number of rails, and of GPUs: at most 16,
                  or 32 without gpu.'
                format: int32
                maximum: 32
                minimum: 1
                type: integer
              gpu:
                description: GPU chooses the GPUs. Without it the claim has rails
                  only, and nothing aligns them with the pod's GPUs.
                properties:
                  config:
                    description: Config applies to all the GPUs.
                    items:
                      description: ClaimConfig has the form of a configuration in
                        a ResourceClaim, without its list of requests.
                      properties:
                        opaque:
                          description: OpaqueConfig is configuration for one driver.
                          properties:
                            driver:
                              description: Driver is the name of the driver that reads
                                the parameters.
                              maxLength: 63
                              pattern: ^[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?(\.[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?)*$
                              type: string
                            parameters:
                              description: Parameters is an object of at most 10 KiB.
                                For dra.rdma it is a DeviceConfig.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          required:
                          - driver
                          - parameters
                          type: object
                      required:
                      - opaque
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  deviceClassName:
                    description: DeviceClassName is the GPUs' DeviceClass. Their driver
                      must publish resource.kubernetes.io/pciBusID.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  selectors:
                    description: Selectors must all match each GPU.
                    items:
                      description: Selector has the form of a selector in a ResourceClaim.
                      properties:
                        cel:
                          description: CELSelector selects devices by an expression.
                          properties:
                            expression:
                              description: Expression is true for the devices that
                                may be used.
                              maxLength: 10240
                              minLength: 1
                              type: string
                          required:
                          - expression
                          type: object
                      required:
                      - cel
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - deviceClassName
                type: object
              rdma:
                description: RDMA narrows the choice of rails.
                properties:
                  config:
                    description: Config applies to all the rails.
                    items:
                      description: ClaimConfig has the form of a configuration in
                        a ResourceClaim, without its list of requests.
                      properties:
                        opaque:
                          description: OpaqueConfig is configuration for one driver.
                          properties:
                            driver:
                              description: Driver is the name of the driver that reads
                                the parameters.
                              maxLength: 63
                              pattern: ^[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?(\.[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?)*$
                              type: string
                            parameters:
                              description: Parameters is an object of at most 10 KiB.
                                For dra.rdma it is a DeviceConfig.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          required:
                          - driver
                          - parameters
                          type: object
                      required:
                      - opaque
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  deviceClassName:
                    description: DeviceClassName is the rails' DeviceClass. The default
                      is rail.dra.rdma.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  maxDistance:
                    description: MaxDistance is how far a GPU's NICs may be from it.
                      Without it, a GPU gets its nearest, however far they are.
                    enum:
                    - switch
                    - root
                    - numa
                    - system
                    type: string
                  rails:
                    description: Rails are the positions to use, so that the pods
                      of a job get the same ones on every node.
                    items:
                      format: int32
                      maximum: 1023
                      minimum: 0
                      type: integer
                    maxItems: 32
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: set
                  sameNUMA:
                    description: SameNUMA keeps all GPUs and NICs on one NUMA node.
                      A host that reports no NUMA node cannot satisfy it.
                    type: boolean
                  selectors:
                    description: Selectors must all match each rail. The controller
                      adds one of its own to the 31 allowed here.
                    items:
                      description: Selector has the form of a selector in a ResourceClaim.
                      properties:
                        cel:
                          description: CELSelector selects devices by an expression.
                          properties:
                            expression:
                              description: Expression is true for the devices that
                                may be used.
                              maxLength: 10240
                              minLength: 1
                              type: string
                          required:
                          - expression
                          type: object
                      required:
                      - cel
                      type: object
                    maxItems: 31
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
            required:
            - count
            type: object
            x-kubernetes-validations:
            - fieldPath: .count
              message: 'count is at most 16 with gpu: a claim holds 32 devices, and
                each GPU comes with a rail'
              rule: '!has(self.gpu) || self.count <= 16'
            - fieldPath: .rdma.rails
              message: rdma.rails must name exactly count rails
              rule: '!has(self.rdma) || !has(self.rdma.rails) || size(self.rdma.rails)
                == self.count'
            - message: gpu.config and rdma.config have at most 32 entries together,
                as a claim has
              rule: '!has(self.gpu) || !has(self.gpu.config) || !has(self.rdma) ||
                !has(self.rdma.config) || size(self.gpu.config) + size(self.rdma.config)
                <= 32'
          status:
            description: AffinityClaimTemplateStatus is written by the controller.
              It tells what the nodes have, not what is free.
            properties:
              conditions:
                description: Conditions has the types Ready (the ResourceClaimTemplate
                  is up to date) and Satisfiable (Nodes is not 0).
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              distance:
                description: Distance is Distances in short, such as "switch" or "switch:12,numa:4".
                type: string
              distances:
                description: Distances divides Nodes by the farthest that a pod's
                  NICs may be from their GPU there.
                items:
                  description: NodesAtDistance counts the nodes with one distance.
                  properties:
                    distance:
                      description: Distance is switch, root, numa or system.
                      type: string
                    nodes:
                      description: Nodes is their number.
                      format: int32
                      type: integer
                  required:
                  - distance
                  - nodes
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - distance
                x-kubernetes-list-type: map
              nodes:
                description: Nodes is the number of nodes whose devices can satisfy
                  the template.
                format: int32
                type: integer
              observedGeneration:
                description: ObservedGeneration is the generation that Nodes and Distances
                  describe.
                format: int64
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}

---
# Source: dra-driver-rdma/crds/dra.rdma_rdmanodes.yaml
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: rdmanodes.dra.rdma
spec:
  group: dra.rdma
  names:
    categories:
    - rdma
    kind: RDMANode
    listKind: RDMANodeList
    plural: rdmanodes
    singular: rdmanode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.usage.blocks
      name: Blocks
      type: integer
    - jsonPath: .status.usage.waiting
      name: Waiting
      type: integer
    - jsonPath: .status.usage.addresses
      name: Addresses
      type: integer
    - jsonPath: .status.usage.used
      name: Used
      type: integer
    - jsonPath: .spec.blocks[*].conflicts[*]
      name: Conflict
      type: string
    - jsonPath: .spec.goneSince
      name: Gone
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          RDMANode holds the address blocks of the Node of its name, and what its plugin knows of its NICs. The controller
          creates it and writes its spec. The plugin writes its status. It has no owner, so that blocks outlive their Node.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: RDMANodeSpec is written by the controller.
            properties:
              blocks:
                description: Blocks are the addresses that only this node gives to
                  pods.
                items:
                  description: AddressBlock is a run of addresses in a subnet.
                  properties:
                    cidr:
                      description: CIDR is the subnet.
                      maxLength: 49
                      type: string
                    conflicts:
                      description: Conflicts are addresses in the block that a host
                        or a gateway has. No new pod gets them.
                      items:
                        maxLength: 45
                        type: string
                      maxItems: 256
                      type: array
                      x-kubernetes-list-type: atomic
                    first:
                      description: First is the lowest address.
                      maxLength: 45
                      type: string
                    last:
                      description: Last is the highest address.
                      maxLength: 45
                      type: string
                  required:
                  - cidr
                  - first
                  - last
                  type: object
                maxItems: 1024
                type: array
                x-kubernetes-list-type: atomic
              goneSince:
                description: GoneSince is when the controller found that the Node
                  had been deleted.
                format: date-time
                type: string
            type: object
          status:
            description: RDMANodeStatus is written by the node's plugin.
            properties:
              needs:
                description: Needs are the blocks that the node's policy calls for,
                  and those that its prepared claims still use.
                items:
                  description: AddressNeed asks for a block. The lowest block of its
                    subnet and size that starts at its offset or later serves it.
                  properties:
                    cidr:
                      description: CIDR is the subnet.
                      maxLength: 49
                      type: string
                    size:
                      description: Size is the number of addresses.
                      format: int32
                      maximum: 65536
                      minimum: 1
                      type: integer
                    startOffset:
                      description: StartOffset is the lowest place in the subnet at
                        which the block may begin.
                      format: int64
                      minimum: 1
                      type: integer
                  required:
                  - cidr
                  - size
                  - startOffset
                  type: object
                maxItems: 1024
                type: array
                x-kubernetes-list-type: atomic
              ports:
                description: Ports are the node's physical NICs.
                items:
                  description: NodePort is a physical NIC. It stands for its VFs too.
                  properties:
                    addresses:
                      description: |-
                        Addresses are the host's own on it, each with its prefix length. Those on VLANs and VFs have their full length,
                        and so have those of pods that lie outside the node's blocks.
                      items:
                        maxLength: 49
                        type: string
                      maxItems: 256
                      type: array
                      x-kubernetes-list-type: atomic
                    degraded:
                      description: Degraded is the value of the attribute of that
                        name.
                      maxLength: 63
                      type: string
                    gateways:
                      description: Gateways are the next hops of the host's routes
                        through it.
                      items:
                        maxLength: 45
                        type: string
                      maxItems: 256
                      type: array
                      x-kubernetes-list-type: atomic
                    id:
                      description: ID is its PCI address or, if it has none, the ID
                        of its device.
                      maxLength: 253
                      type: string
                    position:
                      description: Position is its place among the NICs of a rule
                        that has a subnet for each, from 0.
                      format: int32
                      minimum: 0
                      type: integer
                  required:
                  - id
                  type: object
                maxItems: 512
                type: array
                x-kubernetes-list-map-keys:
                - id
                x-kubernetes-list-type: map
              usage:
                description: Usage sums up the needs and their blocks.
                properties:
                  addresses:
                    description: Addresses is the number in those blocks, without
                      conflicts.
                    format: int32
                    type: integer
                  blocks:
                    description: Blocks is the number of blocks that serve a need.
                    format: int32
                    type: integer
                  used:
                    description: Used is how many of them pods have.
                    format: int32
                    type: integer
                  waiting:
                    description: Waiting is the number of needs that have no block.
                    format: int32
                    type: integer
                required:
                - addresses
                - blocks
                - used
                - waiting
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}

---
# Source: dra-driver-rdma/crds/dra.rdma_rdmapolicies.yaml
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: rdmapolicies.dra.rdma
spec:
  group: dra.rdma
  names:
    categories:
    - rdma
    kind: RDMAPolicy
    listKind: RDMAPolicyList
    plural: rdmapolicies
    singular: rdmapolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Addresses")].reason
      name: Addresses
      type: string
    - jsonPath: .status.problems
      name: Problems
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          RDMAPolicy says how nodes offer their RDMA devices. It holds every setting that grants access, so only
          administrators should be able to write it.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: RDMAPolicySpec is the content of a policy.
            properties:
              health:
                description: Health says what becomes of a degraded NIC.
                properties:
                  degraded:
                    description: Degraded is Report (the default), or Unhealthy to
                      also keep new claims off a degraded NIC.
                    enum:
                    - Report
                    - Unhealthy
                    type: string
                  windowSeconds:
                    description: |-
                      WindowSeconds is how far back a link's flaps count, and how long it must be free of flaps and errors to be sound
                      again. The default is 1800.
                    format: int32
                    maximum: 86400
                    minimum: 30
                    type: integer
                type: object
              nodeSelector:
                description: NodeSelector limits the policy to some nodes. Without
                  it, the policy selects all.
                nullable: true
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              priority:
                description: |-
                  Priority decides between policies that select the same node: the highest wins, then the first by name.
                  Policies are never merged.
                format: int32
                type: integer
              rails:
                description: Rails controls the pairing of GPUs with NICs.
                properties:
                  accelerators:
                    description: Accelerators names PCI functions that count as GPUs,
                      besides NVIDIA's and AMD's.
                    items:
                      description: Accelerator matches the PCI functions that have
                        all of the given IDs.
                      minProperties: 1
                      properties:
                        class:
                          description: 'Class is the PCI class code or its start:
                            2, 4 or 6 hexadecimal digits.'
                          pattern: ^(0[xX])?([0-9a-fA-F]{2}){1,3}$
                          type: string
                        deviceID:
                          description: DeviceID is the PCI device ID.
                          pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                          type: string
                        vendor:
                          description: Vendor is the PCI vendor ID.
                          pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                          type: string
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  mode:
                    description: |-
                      Mode is Auto (the default) to publish a rail for each GPU, FollowGPUs to give a pod the rails of the GPUs that a
                      device plugin has given it, or None.
                    enum:
                    - Auto
                    - FollowGPUs
                    - None
                    type: string
                  podsPerGPU:
                    description: PodsPerGPU is how many pods may follow one GPU. The
                      default is 1. Above that, all rails must be shared.
                    format: int32
                    maximum: 16
                    minimum: 1
                    type: integer
                  topology:
                    description: Topology is the text of an NCCL topology file. It
                      overrides the PCI tree, which a VM may hide.
                    maxLength: 262144
                    type: string
                type: object
                x-kubernetes-validations:
                - message: 'podsPerGPU needs mode: FollowGPUs'
                  rule: '!has(self.podsPerGPU) || (has(self.mode) && self.mode ==
                    ''FollowGPUs'')'
              rules:
                description: Rules are tried in order, and the first that matches
                  a device applies. Other devices get the defaults.
                items:
                  description: Rule says how the devices that it matches are offered.
                  properties:
                    access:
                      description: |-
                        Access is Shared, Dedicated or None. Without it, each device keeps its default. Only an explicit Shared
                        offers a device that the host itself uses, or a PF that has VFs.
                      enum:
                      - Shared
                      - Dedicated
                      - None
                      type: string
                    allowRawPackets:
                      description: |-
                        AllowRawPackets lets containers with the capability NET_RAW use an Ethernet device whose interface stays on the
                        host. They can then send any frame, and read the traffic of the host and of other pods. By default such a
                        container does not start.
                      type: boolean
                    bundle:
                      description: |-
                        Bundle offers all matching devices together, so that one share grants them all. A device whose first
                        matching rule is a bundle also joins every later bundle that matches it.
                      type: boolean
                    devicePlugin:
                      description: DevicePlugin keeps up what workloads and CNI plugins
                        expect from the device plugin that served these devices.
                      properties:
                        additionalInfo:
                          additionalProperties:
                            additionalProperties:
                              type: string
                            type: object
                          description: AdditionalInfo maps a device ID, or "*" for
                            all, to the "extra" section of the _INFO variable.
                          maxProperties: 256
                          type: object
                        resourceName:
                          description: ResourceName is the old resource's full name.
                            Multus finds the device through it.
                          maxLength: 64
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                          type: string
                        sriov:
                          description: SRIOV sets the SR-IOV device plugin's PCIDEVICE_
                            variables and writes its device-info file.
                          type: boolean
                      required:
                      - resourceName
                      type: object
                    expectedRateGbps:
                      description: |-
                        ExpectedRateGbps is the rate below which an active port is degraded, and the NIC's rate in pairing. The default
                        is the best that the node has seen on the port.
                      format: int32
                      maximum: 100000
                      minimum: 1
                      type: integer
                    interface:
                      description: Interface is the network interface that a pod gets
                        with the device.
                      properties:
                        addresses:
                          description: |-
                            Addresses has an entry for each IP family in which the interface gets an address. With neither this nor IPAM, a
                            moved interface keeps its addresses and routes, and a child has only its link-local address.
                          items:
                            description: |-
                              Addresses says where the addresses of one IP family come from. Each node gets a block of each subnet that its NICs
                              are in.
                            properties:
                              cidrs:
                                description: |-
                                  CIDRs is one subnet for all NICs, or one for each rail. Of several, a NIC takes the one that holds its host
                                  address or, failing that, the one at its position among the rule's NICs.
                                items:
                                  maxLength: 49
                                  type: string
                                maxItems: 64
                                minItems: 1
                                type: array
                                x-kubernetes-list-type: atomic
                              family:
                                description: Family is IPv4 or IPv6. The default is
                                  that of CIDRs, and IPv4 for FromHost.
                                enum:
                                - IPv4
                                - IPv6
                                type: string
                              fromHost:
                                description: FromHost takes the subnet of the host's
                                  own address on the NIC, in place of CIDRs.
                                type: boolean
                              gatewayOffset:
                                description: |-
                                  GatewayOffset is the router's place in the subnet: 1 is the first address after the subnet's own, and -2 the last
                                  but one. With FromHost, the default is the next hop of the host's routes through the NIC.
                                format: int64
                                type: integer
                              perNode:
                                description: PerNode is the number of addresses that
                                  a node gets of each subnet. The default is 16.
                                format: int32
                                maximum: 65536
                                minimum: 1
                                type: integer
                              routes:
                                description: Routes are the prefixes that a pod reaches
                                  through the gateway.
                                items:
                                  maxLength: 49
                                  type: string
                                maxItems: 64
                                minItems: 1
                                type: array
                                x-kubernetes-list-type: atomic
                              startOffset:
                                description: StartOffset is the place in the subnet
                                  at which blocks begin. Keep hosts and routers below
                                  it. The default is 1.
                                format: int64
                                minimum: 1
                                type: integer
                            type: object
                            x-kubernetes-validations:
                            - message: 'give either cidrs or fromHost: true'
                              rule: has(self.cidrs) != (has(self.fromHost) && self.fromHost)
                            - message: 'routes need a gateway: set gatewayOffset'
                              rule: '!has(self.routes) || !has(self.cidrs) || has(self.gatewayOffset)'
                          maxItems: 2
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: atomic
                        ipam:
                          description: IPAM is the "ipam" section of a CNI configuration,
                            in place of Addresses.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        mode:
                          description: |-
                            Mode is Move, Macvlan, IPvlan, VLAN, IPoIB, None or External. A rule without an interface means Move for a
                            dedicated device and None for a shared one.
                          enum:
                          - Move
                          - Macvlan
                          - IPvlan
                          - VLAN
                          - IPoIB
                          - None
                          - External
                          type: string
                        mtu:
                          description: MTU of the pod's interface. The default is
                            that of the host's.
                          format: int32
                          maximum: 65520
                          minimum: 68
                          type: integer
                        pkey:
                          description: PKey is the partition of an IPoIB child. The
                            default is that of its parent.
                          pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                          type: string
                        vlans:
                          description: VLANs are the IDs for mode VLAN. An interface
                            has one child per ID, so each claim takes the first free
                            one.
                          items:
                            format: int32
                            maximum: 4094
                            minimum: 1
                            type: integer
                          maxItems: 256
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                      required:
                      - mode
                      type: object
                      x-kubernetes-validations:
                      - message: mode VLAN needs vlans, and no other mode takes them
                        rule: has(self.vlans) == (self.mode == 'VLAN')
                      - message: pkey needs mode IPoIB
                        rule: '!has(self.pkey) || self.mode == ''IPoIB'''
                      - message: modes None and External take no mtu
                        rule: '!has(self.mtu) || !(self.mode in [''None'', ''External''])'
                      - message: modes None and External take no addresses
                        rule: '!has(self.addresses) || !(self.mode in [''None'', ''External''])'
                      - message: 'addresses cannot be used with ipam: remove one of
                          the two'
                        rule: '!has(self.addresses) || !has(self.ipam)'
                    issm:
                      description: ISSM puts the device's issm nodes in the container.
                        Opening one announces a subnet manager to the fabric.
                      type: boolean
                    limits:
                      description: Limits sets the container's rdma.max for the device.
                      minProperties: 1
                      properties:
                        hcaHandles:
                          description: HCAHandles limits how often the device can
                            be open at once.
                          format: int32
                          minimum: 0
                          type: integer
                        hcaObjects:
                          description: HCAObjects limits queue pairs, memory regions
                            and other verbs objects together.
                          format: int32
                          minimum: 0
                          type: integer
                      type: object
                    match:
                      description: Match chooses the devices. Without it, the rule
                        matches all.
                      nullable: true
                      properties:
                        acpiIndexes:
                          description: ACPIIndexes match the function's acpi_index,
                            by which some clouds number their NICs.
                          items:
                            pattern: ^[0-9]{1,10}$
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        deviceIDs:
                          description: DeviceIDs are PCI device IDs. A VF has its
                            own, which is not its PF's.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        drivers:
                          description: Drivers are PCI drivers, such as mlx5_core,
                            or the soft drivers rxe and siw.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        functions:
                          description: Functions are PF, VF, SF, or Virtual for a
                            soft device with no PCI function.
                          items:
                            pattern: ^(?i)(PF|VF|SF|Virtual)$
                            type: string
                          maxItems: 4
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        linkLayers:
                          description: LinkLayers are InfiniBand, Ethernet or Unspecified.
                          items:
                            pattern: ^(?i)(InfiniBand|Ethernet|Unspecified)$
                            type: string
                          maxItems: 3
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        netdevs:
                          description: |-
                            Netdevs are names of the device's own interfaces, or of the bond that they are in. The wildcards * and ?
                            are allowed.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pciAddresses:
                          description: PCIAddresses are the addresses of the functions
                            themselves. An SF has that of its PF.
                          items:
                            description: PCIAddress is a PCI function's address, such
                              as 0000:3b:00.0. Domain 0000 may be left out.
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]$
                            type: string
                          maxItems: 1024
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pfAddresses:
                          description: PFAddresses match VFs and SFs by the PCI address
                            of their PF.
                          items:
                            description: PCIAddress is a PCI function's address, such
                              as 0000:3b:00.0. Domain 0000 may be left out.
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pfNames:
                          description: PFNames match VFs and SFs by an interface name
                            of their PF. The wildcards * and ? are allowed.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pkeys:
                          description: |-
                            PKeys match InfiniBand devices by any entry of their partition table, without the membership bit. 0x7fff counts
                            only as the first.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        vendors:
                          description: Vendors are PCI vendor IDs.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        vfRange:
                          description: VFRange matches VFs by index and SFs by number,
                            as in "0,2-5". Both ends of a range count.
                          maxLength: 1024
                          nullable: true
                          pattern: ^[0-9]{1,9}(-[0-9]{1,9})?(, ?[0-9]{1,9}(-[0-9]{1,9})?)*$
                          type: string
                      type: object
                    memlock:
                      allOf:
                      - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      - pattern: ^[-+]?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                      anyOf:
                      - type: integer
                      - type: string
                      description: Memlock is the container's limit on locked memory.
                        Without it, there is none.
                      x-kubernetes-int-or-string: true
                    name:
                      description: Name identifies the rule in messages.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    namespaces:
                      description: Namespaces lists the namespaces whose claims are
                        served. Without it, all are. It must not be empty.
                      items:
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      maxItems: 256
                      minItems: 1
                      nullable: true
                      type: array
                      x-kubernetes-list-type: set
                    pool:
                      description: |-
                        Pool takes the devices out of the general DeviceClasses and out of rails, and is published as an attribute
                        for a class of your own to select.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    shares:
                      description: |-
                        Shares is how many claims may hold a shared device or bundle at once. The default is 128 on clusters with
                        consumable capacity, and 8 on others, where at most 128 are published.
                      format: int32
                      maximum: 65536
                      minimum: 1
                      type: integer
                    trafficClass:
                      description: 'TrafficClass is the default ToS byte of RoCE traffic:
                        four times the DSCP, plus 2 for ECN. 106 is DSCP 26.'
                      format: int32
                      maximum: 255
                      minimum: 0
                      type: integer
                    umad:
                      description: |-
                        UMAD puts the device's umad nodes in the container, where only root can open them. By default only a
                        dedicated device has them, unless it is an InfiniBand PF, through which root could reconfigure the fabric.
                      type: boolean
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: 'shares needs access: Shared'
                    rule: '!has(self.shares) || !has(self.access) || self.access ==
                      ''Shared'''
                  - message: 'bundle needs access: Shared'
                    rule: '!has(self.bundle) || !self.bundle || (has(self.access)
                      && self.access == ''Shared'')'
                  - message: 'interface mode Move needs access: Dedicated'
                    rule: '!has(self.interface) || !has(self.interface.mode) || self.interface.mode
                      != ''Move'' || !has(self.access) || self.access == ''Dedicated'''
                maxItems: 128
                nullable: true
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              softRoCE:
                description: SoftRoCE has the plugin create rxe devices, for clusters
                  without RDMA NICs.
                properties:
                  match:
                    description: |-
                      Match lists alternatives: an Ethernet interface that any of them matches gets an rxe device, unless it has
                      an RDMA device already. Only an entry with netdevs matches an interface that has no PCI function.
                    items:
                      description: |-
                        Match chooses devices. A device must satisfy every field that is set, and one entry of each list. A list must not
                        be empty. Letter case makes no difference. A soft device is matched by the PCI function of its interface.
                      properties:
                        acpiIndexes:
                          description: ACPIIndexes match the function's acpi_index,
                            by which some clouds number their NICs.
                          items:
                            pattern: ^[0-9]{1,10}$
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        deviceIDs:
                          description: DeviceIDs are PCI device IDs. A VF has its
                            own, which is not its PF's.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        drivers:
                          description: Drivers are PCI drivers, such as mlx5_core,
                            or the soft drivers rxe and siw.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        functions:
                          description: Functions are PF, VF, SF, or Virtual for a
                            soft device with no PCI function.
                          items:
                            pattern: ^(?i)(PF|VF|SF|Virtual)$
                            type: string
                          maxItems: 4
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        linkLayers:
                          description: LinkLayers are InfiniBand, Ethernet or Unspecified.
                          items:
                            pattern: ^(?i)(InfiniBand|Ethernet|Unspecified)$
                            type: string
                          maxItems: 3
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        netdevs:
                          description: |-
                            Netdevs are names of the device's own interfaces, or of the bond that they are in. The wildcards * and ?
                            are allowed.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pciAddresses:
                          description: PCIAddresses are the addresses of the functions
                            themselves. An SF has that of its PF.
                          items:
                            description: PCIAddress is a PCI function's address, such
                              as 0000:3b:00.0. Domain 0000 may be left out.
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]$
                            type: string
                          maxItems: 1024
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pfAddresses:
                          description: PFAddresses match VFs and SFs by the PCI address
                            of their PF.
                          items:
                            description: PCIAddress is a PCI function's address, such
                              as 0000:3b:00.0. Domain 0000 may be left out.
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pfNames:
                          description: PFNames match VFs and SFs by an interface name
                            of their PF. The wildcards * and ? are allowed.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pkeys:
                          description: |-
                            PKeys match InfiniBand devices by any entry of their partition table, without the membership bit. 0x7fff counts
                            only as the first.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        vendors:
                          description: Vendors are PCI vendor IDs.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        vfRange:
                          description: VFRange matches VFs by index and SFs by number,
                            as in "0,2-5". Both ends of a range count.
                          maxLength: 1024
                          nullable: true
                          pattern: ^[0-9]{1,9}(-[0-9]{1,9})?(, ?[0-9]{1,9}(-[0-9]{1,9})?)*$
                          type: string
                      type: object
                    maxItems: 32
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - match
                type: object
              virtualFunctions:
                description: VirtualFunctions has the plugin create VFs. The first
                  entry that matches a PF applies.
                items:
                  description: VirtualFunctions gives some PFs a number of VFs.
                  properties:
                    count:
                      description: Count is the number of VFs on each PF.
                      format: int32
                      maximum: 256
                      minimum: 1
                      type: integer
                    match:
                      description: Match chooses PFs, with or without an RDMA device.
                        It cannot be empty, or have pfNames, pfAddresses or vfRange.
                      properties:
                        acpiIndexes:
                          description: ACPIIndexes match the function's acpi_index,
                            by which some clouds number their NICs.
                          items:
                            pattern: ^[0-9]{1,10}$
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        deviceIDs:
                          description: DeviceIDs are PCI device IDs. A VF has its
                            own, which is not its PF's.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        drivers:
                          description: Drivers are PCI drivers, such as mlx5_core,
                            or the soft drivers rxe and siw.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        functions:
                          description: Functions are PF, VF, SF, or Virtual for a
                            soft device with no PCI function.
                          items:
                            pattern: ^(?i)(PF|VF|SF|Virtual)$
                            type: string
                          maxItems: 4
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        linkLayers:
                          description: LinkLayers are InfiniBand, Ethernet or Unspecified.
                          items:
                            pattern: ^(?i)(InfiniBand|Ethernet|Unspecified)$
                            type: string
                          maxItems: 3
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        netdevs:
                          description: |-
                            Netdevs are names of the device's own interfaces, or of the bond that they are in. The wildcards * and ?
                            are allowed.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pciAddresses:
                          description: PCIAddresses are the addresses of the functions
                            themselves. An SF has that of its PF.
                          items:
                            description: PCIAddress is a PCI function's address, such
                              as 0000:3b:00.0. Domain 0000 may be left out.
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]$
                            type: string
                          maxItems: 1024
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pfAddresses:
                          description: PFAddresses match VFs and SFs by the PCI address
                            of their PF.
                          items:
                            description: PCIAddress is a PCI function's address, such
                              as 0000:3b:00.0. Domain 0000 may be left out.
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pfNames:
                          description: PFNames match VFs and SFs by an interface name
                            of their PF. The wildcards * and ? are allowed.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pkeys:
                          description: |-
                            PKeys match InfiniBand devices by any entry of their partition table, without the membership bit. 0x7fff counts
                            only as the first.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        vendors:
                          description: Vendors are PCI vendor IDs.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        vfRange:
                          description: VFRange matches VFs by index and SFs by number,
                            as in "0,2-5". Both ends of a range count.
                          maxLength: 1024
                          nullable: true
                          pattern: ^[0-9]{1,9}(-[0-9]{1,9})?(, ?[0-9]{1,9}(-[0-9]{1,9})?)*$
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: 'pfNames, pfAddresses and vfRange match VFs: choose
                          PFs with netdevs or pciAddresses'
                        rule: '!has(self.pfNames) && !has(self.pfAddresses) && !has(self.vfRange)'
                  required:
                  - count
                  - match
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
            type: object
          status:
            description: RDMAPolicyStatus is written by the controller.
            properties:
              conditions:
                description: Conditions has the types Valid, Applied and Addresses,
                  and warnings, which are there only while they are true.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              nodes:
                description: Nodes is the number of nodes on which this policy wins.
                format: int32
                type: integer
              observedGeneration:
                description: ObservedGeneration is the generation that this status
                  describes.
                format: int64
                type: integer
              problems:
                description: Problems sums up the conditions for kubectl get, such
                  as "NoNodes,AddressConflict".
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}

---
# Source: dra-driver-rdma/templates/quota.yaml
# GKE, and any API server set up like it, admits these priority classes only in a
# namespace that has a quota for them. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: dra-driver-rdma
  namespace: "dra-driver-rdma"
  labels:
    app.kubernetes.io/name: dra-driver-rdma
    app.kubernetes.io/instance: "dra-driver-rdma"
    app.kubernetes.io/version: "dev"
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: ["system-node-critical"]}

---
# Source: dra-driver-rdma/templates/controller-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dra-driver-rdma-controller
  namespace: "dra-driver-rdma"
  labels:
    app.kubernetes.io/name: dra-driver-rdma
    app.kubernetes.io/instance: "dra-driver-rdma"
    app.kubernetes.io/version: "dev"

---
# Source: dra-driver-rdma/templates/plugin-serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dra-driver-rdma-plugin
  namespace: "dra-driver-rdma"
  labels:
    app.kubernetes.io/name: dra-driver-rdma
    app.kubernetes.io/instance: "dra-driver-rdma"
    app.kubernetes.io/version: "dev"

---
# Source: dra-driver-rdma/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dra-driver-rdma-controller
  labels:
    app.kubernetes.io/name: dra-driver-rdma
    app.kubernetes.io/instance: "dra-driver-rdma"
    app.kubernetes.io/version: "dev"
rules:
- apiGroups: [dra.rdma]
  resources: [affinityclaimtemplates, rdmapolicies]
  verbs: [get, list, watch]
- apiGroups: [dra.rdma]
  resources: [affinityclaimtemplates/status, rdmapolicies/status]
  verbs: [update]
- apiGroups: [dra.rdma]
  resources: [rdmanodes]
  verbs: [list, watch, create, patch, delete]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaimtemplates]
  verbs: [get, list, watch, create, delete]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceslices]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list]

---
# Source: dra-driver-rdma/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dra-driver-rdma-edit
  labels:
    app.kubernetes.io/name: dra-driver-rdma
    app.kubernetes.io/instance: "dra-driver-rdma"
    app.kubernetes.io/version: "dev"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
- apiGroups: [dra.rdma]
  resources: [affinityclaimtemplates]
  verbs: [create, update, patch, delete, deletecollection]

---
# Source: dra-driver-rdma/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dra-driver-rdma-view
  labels:
    app.kubernetes.io/name: dra-driver-rdma
    app.kubernetes.io/instance: "dra-driver-rdma"
    app.kubernetes.io/version: "dev"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [dra.rdma]
  resources: [affinityclaimtemplates]
  verbs: [get, list, watch]

---
# Source: dra-driver-rdma/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dra-driver-rdma-controller
  labels:
    app.kubernetes.io/name: dra-driver-rdma
    app.kubernetes.io/instance: "dra-driver-rdma"
    app.kubernetes.io/version: "dev"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dra-driver-rdma-controller}
subjects:
- {kind: ServiceAccount, name: dra-driver-rdma-controller, namespace: "dra-driver-rdma"}

---
# Source: dra-driver-rdma/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dra-driver-rdma-controller
  namespace: "dra-driver-rdma"
  labels:
    app.kubernetes.io/name: dra-driver-rdma
    app.kubernetes.io/instance: "dra-driver-rdma"
    app.kubernetes.io/version: "dev"
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [dra-driver-rdma-controller, dra-driver-rdma-addresses]
  verbs: [get, update]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]

---
# Source: dra-driver-rdma/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dra-driver-rdma-controller
  namespace: "dra-driver-rdma"
  labels:
    app.kubernetes.io/name: dra-driver-rdma
    app.kubernetes.io/instance: "dra-driver-rdma"
    app.kubernetes.io/version: "dev"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dra-driver-rdma-controller}
subjects:
- {kind: ServiceAccount, name: dra-driver-rdma-controller, namespace: "dra-driver-rdma"}

---
# Source: dra-driver-rdma/templates/plugin.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dra-driver-rdma-plugin
  namespace: "dra-driver-rdma"
  labels:
    app.kubernetes.io/name: dra-driver-rdma
    app.kubernetes.io/instance: "dra-driver-rdma"
    app.kubernetes.io/version: "dev"
    app.kubernetes.io/component: plugin
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/component: plugin
  updateStrategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dra-driver-rdma
        app.kubernetes.io/instance: "dra-driver-rdma"
        app.kubernetes.io/version: "dev"
        app.kubernetes.io/component: plugin
    spec:
      serviceAccountName: dra-driver-rdma-plugin
      hostNetwork: true
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      containers:
      - name: plugin
        image: "localhost/dra-driver-rdma:dev"
        imagePullPolicy: IfNotPresent
        command: [/usr/bin/rdma-plugin]
        args:
        - "--kubelet-dir=/var/lib/kubelet"
        - "--cdi-dir=/var/run/cdi"
        - "--nri-socket=/var/run/nri/nri.sock"
        - "--health-hold-down=30s"
        - "-v=2"
        env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        - name: POD_UID
          valueFrom: {fieldRef: {fieldPath: metadata.uid}}
        securityContext:
          privileged: true
          readOnlyRootFilesystem: true
        resources:
          requests:
            cpu: 100m
            memory: 64Mi
        startupProbe:
          exec: {command: [/usr/bin/rdma-hook, get, /readyz]}
          initialDelaySeconds: 3
          periodSeconds: 5
          timeoutSeconds: 20
          failureThreshold: 120
        readinessProbe:
          exec: {command: [/usr/bin/rdma-hook, get, /readyz]}
          periodSeconds: 60
          timeoutSeconds: 20
        livenessProbe:
          exec: {command: [/usr/bin/rdma-hook, get, /livez]}
          periodSeconds: 60
          timeoutSeconds: 20
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /run/rdma-plugin
          name: status
        - mountPath: /var/lib/kubelet/plugins/dra.rdma
          name: plugin
        - mountPath: /var/lib/kubelet/plugins_registry
          name: plugins-registry
        - mountPath: /var/lib/kubelet/pod-resources
          name: pod-resources
          readOnly: true
        - mountPath: /var/run/cdi
          name: cdi
        - mountPath: /var/run/nri
          name: nri
        - mountPath: /var/run/netns
          mountPropagation: HostToContainer
          name: netns
        - mountPath: /opt/cni/bin
          name: cni-bin
          readOnly: true
        - mountPath: /etc/cni/net.d
          name: cni-conf
          readOnly: true
      volumes:
      - name: status
        emptyDir: {}
      - name: plugin
        hostPath: {path: "/var/lib/kubelet/plugins/dra.rdma", type: DirectoryOrCreate}
      - name: plugins-registry
        hostPath: {path: "/var/lib/kubelet/plugins_registry", type: DirectoryOrCreate}
      - name: pod-resources
        hostPath: {path: "/var/lib/kubelet/pod-resources", type: DirectoryOrCreate}
      - name: cdi
        hostPath: {path: "/var/run/cdi", type: DirectoryOrCreate}
      - name: nri
        hostPath: {path: "/var/run/nri", type: DirectoryOrCreate}
      - name: netns
        hostPath: {path: "/var/run/netns", type: DirectoryOrCreate}
      - name: cni-bin
        hostPath: {path: "/opt/cni/bin", type: DirectoryOrCreate}
      - name: cni-conf
        hostPath: {path: "/etc/cni/net.d", type: DirectoryOrCreate}

---
# Source: dra-driver-rdma/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dra-driver-rdma-controller
  namespace: "dra-driver-rdma"
  labels:
    app.kubernetes.io/name: dra-driver-rdma
    app.kubernetes.io/instance: "dra-driver-rdma"
    app.kubernetes.io/version: "dev"
    app.kubernetes.io/component: controller
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dra-driver-rdma
        app.kubernetes.io/instance: "dra-driver-rdma"
        app.kubernetes.io/version: "dev"
        app.kubernetes.io/component: controller
    spec:
      serviceAccountName: dra-driver-rdma-controller
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      containers:
      - name: controller
        image: "localhost/dra-driver-rdma:dev"
        imagePullPolicy: IfNotPresent
        command: [/usr/bin/rdma-controller]
        args:
        - --health-address=:8081
        - "-v=0"
        ports:
        - {name: health, containerPort: 8081}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        resources:
          limits:
            memory: 512Mi
          requests:
            cpu: 10m
            memory: 160Mi
        startupProbe:
          httpGet: {path: /healthz, port: health}
          periodSeconds: 2
          timeoutSeconds: 10
          failureThreshold: 150
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          periodSeconds: 20
          timeoutSeconds: 10
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          periodSeconds: 30
          timeoutSeconds: 10
        terminationMessagePolicy: FallbackToLogsOnError

---
# Source: dra-driver-rdma/templates/deviceclasses.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.rdma
  labels:
    app.kubernetes.io/name: dra-driver-rdma
    app.kubernetes.io/instance: "dra-driver-rdma"
    app.kubernetes.io/version: "dev"
spec:
  selectors:
  - cel:
      expression: >-
        device.driver == "dra.rdma" &&
        device.attributes["dra.rdma"].type == "single" &&
        device.attributes["dra.rdma"].healthy &&
        device.attributes["dra.rdma"].pool == ""

---
# Source: dra-driver-rdma/templates/deviceclasses.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: follow.dra.rdma
  labels:
    app.kubernetes.io/name: dra-driver-rdma
    app.kubernetes.io/instance: "dra-driver-rdma"
    app.kubernetes.io/version: "dev"
spec:
  selectors:
  - cel:
      expression: >-
        device.driver == "dra.rdma" &&
        device.attributes["dra.rdma"].type == "follow" &&
        device.attributes["dra.rdma"].healthy &&
        device.attributes["dra.rdma"].pool == ""

---
# Source: dra-driver-rdma/templates/deviceclasses.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: isolated.dra.rdma
  labels:
    app.kubernetes.io/name: dra-driver-rdma
    app.kubernetes.io/instance: "dra-driver-rdma"
    app.kubernetes.io/version: "dev"
spec:
  selectors:
  - cel:
      expression: >-
        device.driver == "dra.rdma" &&
        device.attributes["dra.rdma"].type == "single" &&
        device.attributes["dra.rdma"].access == "Isolated" &&
        device.attributes["dra.rdma"].healthy &&
        device.attributes["dra.rdma"].pool == ""

---
# Source: dra-driver-rdma/templates/deviceclasses.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: rail.dra.rdma
  labels:
    app.kubernetes.io/name: dra-driver-rdma
    app.kubernetes.io/instance: "dra-driver-rdma"
    app.kubernetes.io/version: "dev"
spec:
  selectors:
  - cel:
      expression: >-
        device.driver == "dra.rdma" &&
        device.attributes["dra.rdma"].type == "rail" &&
        device.attributes["dra.rdma"].healthy &&
        device.attributes["dra.rdma"].pool == ""

---
# Source: dra-driver-rdma/templates/plugin-rights.yaml
apiVersion: v1
kind: List
metadata:
  name: dra-driver-rdma-plugin-rights
items:
- # RBAC cannot limit a DaemonSet's pod to its own node. This does, by the node
  # name that the API server puts in the pod's token.
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: dra-driver-rdma-plugin
    labels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/instance: "dra-driver-rdma"
      app.kubernetes.io/version: "dev"
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceslices, resourceclaims/status]
        operations: [CREATE, UPDATE, DELETE]
    matchConditions:
    - name: plugin
      expression: request.userInfo.username == "system:serviceaccount:dra-driver-rdma:dra-driver-rdma-plugin"
    variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][0].orValue("")
    - name: isSlice
      expression: request.resource.resource == "resourceslices"
    # The status entries that belong to others, after and before the request.
    - name: others
      expression: >-
        [object, oldObject].map(claim, claim.?status.?devices.orValue([]).filter(device,
        device.driver != "dra.rdma" || device.pool.split("/")[0] != variables.node))
    validations:
    - expression: variables.node != ""
      message: the RDMA plugin must use the token of a pod that is bound to a node
      reason: Forbidden
    - expression: >-
        !variables.isSlice || [object, oldObject].all(slice, slice == null ||
        slice.spec.driver == "dra.rdma" && slice.spec.?nodeName.orValue("") == variables.node &&
        slice.spec.pool.name.split("/")[0] == variables.node)
      messageExpression: >-
        "the RDMA plugin on " + variables.node + " may write only that node's ResourceSlices and pools of driver dra.rdma"
      reason: Forbidden
    - expression: >-
        variables.isSlice ||
        object.?status.?allocation == oldObject.?status.?allocation &&
        object.?status.?reservedFor == oldObject.?status.?reservedFor &&
        variables.others[0].all(device, device in variables.others[1]) &&
        variables.others[1].all(device, device in variables.others[0])
      messageExpression: >-
        "the RDMA plugin on " + variables.node + " may change only the status.devices of that node and of driver dra.rdma"
      reason: Forbidden
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: dra-driver-rdma-plugin
    labels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/instance: "dra-driver-rdma"
      app.kubernetes.io/version: "dev"
  spec:
    policyName: dra-driver-rdma-plugin
    validationActions: [Deny]
- # A write to a Node's status can change its labels, addresses and readiness. So
  # the plugin has that right only together with the policy that confines it.
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: dra-driver-rdma-node-condition
    labels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/instance: "dra-driver-rdma"
      app.kubernetes.io/version: "dev"
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes/status]
        operations: [UPDATE]
    matchConditions:
    - name: plugin
      expression: request.userInfo.username == "system:serviceaccount:dra-driver-rdma:dra-driver-rdma-plugin"
    variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][0].orValue("")
    # Fields are compared by key, so that those of later Kubernetes releases are covered too.
    - name: after
      expression: dyn(object)
    - name: before
      expression: dyn(oldObject)
    validations:
    - expression: variables.node != "" && oldObject.metadata.name == variables.node
      message: the RDMA plugin may change only the Node that its pod is bound to
      reason: Forbidden
    # The API server itself keeps managedFields, and ignores those of a status write.
    - expression: >-
        variables.after.?spec == variables.before.?spec &&
        [variables.after.metadata, variables.before.metadata].all(fields, fields.all(key,
        key == "managedFields" || variables.after.metadata[?key] == variables.before.metadata[?key]))
      message: the RDMA plugin may not change a Node's metadata or spec
      reason: Forbidden
    - expression: >-
        [variables.after.status, variables.before.status].all(fields, fields.all(key,
        key == "conditions" || variables.after.status[?key] == variables.before.status[?key])) &&
        variables.after.status.?conditions.orValue([]).filter(c, c.type != "RDMADegraded") ==
        variables.before.status.?conditions.orValue([]).filter(c, c.type != "RDMADegraded")
      message: of a Node's status, the RDMA plugin may change only the condition RDMADegraded
      reason: Forbidden
    # Every watcher of Nodes receives what is written here.
    - expression: >-
        variables.after.status.?conditions.orValue([]).filter(c, c.type == "RDMADegraded").size() <= 1 &&
        variables.after.status.?conditions.orValue([]).all(c, c.type != "RDMADegraded" ||
        c.status in ["True", "False", "Unknown"] && c.?reason.orValue("").size() <= 1024 && c.?message.orValue("").size() <= 32768)
      message: a Node has one condition RDMADegraded, which is True, False or Unknown, with a short reason and message
      reason: Forbidden
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: dra-driver-rdma-node-condition
    labels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/instance: "dra-driver-rdma"
      app.kubernetes.io/version: "dev"
  spec:
    policyName: dra-driver-rdma-node-condition
    validationActions: [Deny]
- # A plugin reports on its own node only. The API server ignores all but the status in such a write.
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: dra-driver-rdma-rdmanode-status
    labels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/instance: "dra-driver-rdma"
      app.kubernetes.io/version: "dev"
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups: [dra.rdma]
        apiVersions: ["*"]
        resources: [rdmanodes/status]
        operations: [UPDATE]
    matchConditions:
    - name: plugin
      expression: request.userInfo.username == "system:serviceaccount:dra-driver-rdma:dra-driver-rdma-plugin"
    variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][0].orValue("")
    validations:
    - expression: variables.node != ""
      message: the RDMA plugin must use the token of a pod that is bound to a node
      reason: Forbidden
    - expression: request.name == variables.node
      messageExpression: >-
        "the RDMA plugin on " + variables.node + " may write only the status of that node's RDMANode"
      reason: Forbidden
- # The blocks of a deleted RDMANode go to other nodes, whose pods would then get the addresses of running ones.
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: dra-driver-rdma-rdmanode-deletion
    labels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/instance: "dra-driver-rdma"
      app.kubernetes.io/version: "dev"
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups: [dra.rdma]
        apiVersions: ["*"]
        resources: [rdmanodes]
        operations: [DELETE]
    validations:
    - expression: size(oldObject.?spec.?blocks.orValue([])) == 0 || oldObject.?spec.?goneSince.hasValue()
      messageExpression: >-
        "pods on " + oldObject.metadata.name + " may have addresses from its blocks: delete the Node first, or take
        interface.addresses out of its RDMAPolicy and let its pods end"
      reason: Forbidden
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: dra-driver-rdma-rdmanode-status
    labels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/instance: "dra-driver-rdma"
      app.kubernetes.io/version: "dev"
  spec:
    policyName: dra-driver-rdma-rdmanode-status
    validationActions: [Deny]
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: dra-driver-rdma-rdmanode-deletion
    labels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/instance: "dra-driver-rdma"
      app.kubernetes.io/version: "dev"
  spec:
    policyName: dra-driver-rdma-rdmanode-deletion
    validationActions: [Deny]
- # A template can render "namespaces:" with no value. The CRD refuses an empty list, but cannot refuse a null.
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: dra-driver-rdma-policy-nulls
    labels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/instance: "dra-driver-rdma"
      app.kubernetes.io/version: "dev"
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups: [dra.rdma]
        apiVersions: ["*"]
        resources: [rdmapolicies]
        operations: [CREATE, UPDATE]
    matchConditions:
    - name: spec-changes
      expression: oldObject == null || dyn(object).?spec != dyn(oldObject).?spec
    variables:
    - name: spec
      expression: dyn(object).?spec.orValue({})
    - name: parents
      expression: >-
        ("rules" in variables.spec && variables.spec["rules"] != null ? variables.spec["rules"] : dyn([])) +
        variables.spec.?virtualFunctions.orValue([])
    # The spec, its rules and entries of virtualFunctions, and every match.
    - name: objects
      expression: >-
        [variables.spec] + variables.parents + variables.spec.?softRoCE.?match.orValue([]) +
        variables.parents.filter(p, "match" in p && p["match"] != null).map(p, p["match"])
    # "kubectl apply" updates by a patch, in which a null deletes the field. Only its copy of the file shows that.
    - name: applied
      expression: >-
        [oldObject, object].map(o, o == null ? "" :
        string(dyn(o).metadata.?annotations[?"kubectl.kubernetes.io/last-applied-configuration"].orValue("")))
    - name: nulls
      expression: >-
        variables.objects.map(o, o.filter(key, o[key] == null)).filter(keys, keys.size() > 0).map(keys, string(keys[0])) +
        (variables.applied[0] == variables.applied[1] ? [] :
        variables.applied[1].findAll('"(nodeSelector|matchLabels|matchExpressions|rules|namespaces|match|acpiIndexes|deviceIDs|drivers|functions|linkLayers|netdevs|pciAddresses|pfAddresses|pfNames|pkeys|vendors|vfRange)":null', 1).map(text, text.split('"')[1]))
    validations:
    - expression: variables.nulls.size() == 0
      messageExpression: >-
        "the field " + variables.nulls[0] + " is null, which would lift its restriction: fill it in, or leave it out if all are meant"
      reason: Invalid
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: dra-driver-rdma-policy-nulls
    labels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/instance: "dra-driver-rdma"
      app.kubernetes.io/version: "dev"
  spec:
    policyName: dra-driver-rdma-policy-nulls
    validationActions: [Deny]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: dra-driver-rdma-plugin
    labels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/instance: "dra-driver-rdma"
      app.kubernetes.io/version: "dev"
  rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [update, patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: [dra.rdma]
    verbs: ["associated-node:update", "associated-node:patch"]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [dra.rdma]
    resources: [rdmanodes, rdmapolicies]
    verbs: [get, list, watch]
  - apiGroups: [dra.rdma]
    resources: [rdmanodes/status]
    verbs: [update]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata:
    name: dra-driver-rdma-plugin
    labels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/instance: "dra-driver-rdma"
      app.kubernetes.io/version: "dev"
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dra-driver-rdma-plugin}
  subjects:
  - {kind: ServiceAccount, name: dra-driver-rdma-plugin, namespace: "dra-driver-rdma"}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: dra-driver-rdma-node-condition
    labels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/instance: "dra-driver-rdma"
      app.kubernetes.io/version: "dev"
  rules:
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata:
    name: dra-driver-rdma-node-condition
    labels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/instance: "dra-driver-rdma"
      app.kubernetes.io/version: "dev"
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dra-driver-rdma-node-condition}
  subjects:
  - {kind: ServiceAccount, name: dra-driver-rdma-plugin, namespace: "dra-driver-rdma"}
