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
