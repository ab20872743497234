---
# Generated from the types of hsm-k8s.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hsmpools.hsm.j5t.io
spec:
  group: hsm.j5t.io
  names:
    kind: HSMPool
    plural: hsmpools
    shortNames:
    - hsmpool
    singular: hsmpool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.totalDevices
      name: Total
      type: integer
    - jsonPath: .status.availableDevices
      name: Available
      type: integer
    - jsonPath: .status.reportingPods[*].podName
      name: Reporting
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.lastAggregationTime
      name: Last Aggregation
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The devices that were found for one HSMDevice. The operator makes it.
        properties:
          spec:
            default: {}
            description: How the devices of one HSMDevice are kept.
            properties:
              gracePeriod:
                default: 5m
                description: How long a stick that is unplugged keeps its agent.
                type: string
              mirroring:
                description: "Accepted and ignored: all devices always mirror one another."
                nullable: true
                properties:
                  autoFailover:
                    nullable: true
                    type: boolean
                  policy:
                    nullable: true
                    type: string
                  primaryNode:
                    nullable: true
                    type: string
                  syncInterval:
                    format: int32
                    nullable: true
                    type: integer
                  targetNodes:
                    items:
                      type: string
                    nullable: true
                    type: array
                type: object
            type: object
          status:
            description: What was found, and how it stands with the set.
            nullable: true
            properties:
              aggregatedDevices:
                default: []
                description: Each device.
                items:
                  description: A stick or a token.
                  properties:
                    available:
                      default: false
                      description: False once it is known to be unplugged.
                      type: boolean
                    deviceInfo:
                      additionalProperties:
                        type: string
                      default: {}
                      description: What USB says of it.
                      type: object
                    devicePath:
                      default: ""
                      description: A stick's device node.
                      type: string
                    error:
                      description: Why it does not answer, or why its last change failed.
                      nullable: true
                      type: string
                    freeObjects:
                      description: The objects that are free, if it has a limit.
                      format: int64
                      nullable: true
                      type: integer
                    lag:
                      description: The records in which it is behind.
                      format: int64
                      nullable: true
                      type: integer
                    lastSeen:
                      description: When it last came, went or moved.
                      format: date-time
                      nullable: true
                      type: string
                    name:
                      default: ""
                      description: Its name in the API and in `kubectl hsm`.
                      type: string
                    nodeName:
                      default: ""
                      description: The node that it is on.
                      type: string
                    port:
                      default: ""
                      description: A stick's USB port.
                      type: string
                    present:
                      default: false
                      description: Whether its agent answers, with the token open.
                      type: boolean
                    resourceName:
                      default: ""
                      description: The extended resource that gives a pod this device.
                      type: string
                    serialNumber:
                      default: ""
                      description: A stick's USB serial number.
                      type: string
                    standing:
                      default: ""
                      description: "What it is to the set: member, joining, blank and so on."
                      type: string
                    totalObjects:
                      description: That limit.
                      format: int64
                      nullable: true
                      type: integer
                  type: object
                type: array
              availableDevices:
                default: 0
                description: Those of them that are not known to be unplugged.
                format: int32
                type: integer
              conditions:
                default: []
                description: DeviceAggregation, and any that others add.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              expectedPods:
                default: 0
                description: The discovery pods that should report.
                format: int32
                type: integer
              lastAggregationTime:
                description: When a stick last came, went or moved.
                format: date-time
                nullable: true
                type: string
              members:
                description: The members of the whole set, in this pool or another.
                format: int32
                nullable: true
                type: integer
              phase:
                default: ""
                description: >-
                  Pending, Ready, Partial (some nodes don't report, or a device lacks its node or
                  PIN) or Error.
                type: string
              presentMembers:
                description: Those of them that answer.
                format: int32
                nullable: true
                type: integer
              reportingPods:
                default: []
                description: Each discovery pod.
                items:
                  description: A discovery pod.
                  properties:
                    devicesFound:
                      default: 0
                      description: The sticks that it has found.
                      format: int32
                      type: integer
                    discoveryStatus:
                      default: ""
                      description: completed, pending or failed.
                      type: string
                    error:
                      description: Why it does not.
                      nullable: true
                      type: string
                    fresh:
                      default: false
                      description: Whether it reports now.
                      type: boolean
                    lastReportTime:
                      description: When its report last changed.
                      format: date-time
                      nullable: true
                      type: string
                    nodeName:
                      default: ""
                      description: Its node.
                      type: string
                    podName:
                      default: ""
                      description: Its name.
                      type: string
                  type: object
                type: array
              totalDevices:
                default: 0
                description: The devices that have an agent.
                format: int32
                type: integer
              writeQuorum:
                description: How many must store a write.
                format: int32
                nullable: true
                type: integer
            type: object
        title: HSMPool
        type: object
    served: true
    storage: true
    subresources:
      status: {}
