---
# Generated from the types of hsm-k8s.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hsmdevices.hsm.j5t.io
spec:
  group: hsm.j5t.io
  names:
    kind: HSMDevice
    plural: hsmdevices
    shortNames:
    - hsmdev
    singular: hsmdevice
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.deviceType
      name: Type
      type: string
    - jsonPath: .spec.discovery.autoDiscovery
      name: Discovery
      type: string
    - jsonPath: .spec.maxDevices
      name: Max Devices
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A kind of stick to look for, or tokens on named nodes. Its HSMPool shows what
          was found.
        properties:
          spec:
            default: {}
            description: Which sticks and tokens to use, and how to open them.
            properties:
              deviceType:
                description: A word for people, such as PicoHSM. It implies no USB ids.
                type: string
              discovery:
                description: Which sticks to use. With neither this nor tokens, every smart card reader.
                nullable: true
                properties:
                  autoDiscovery:
                    default: false
                    description: Every reader that libccid knows.
                    type: boolean
                  devicePath:
                    description: By device node.
                    nullable: true
                    properties:
                      path:
                        description: A glob below /dev.
                        type: string
                      permissions:
                        description: "Accepted and ignored: an agent reads and writes."
                        type: string
                    required:
                    - path
                    type: object
                  usb:
                    description: By USB id.
                    items:
                      description: A USB id.
                      properties:
                        productId:
                          description: Four hex digits.
                          type: string
                        serialNumber:
                          description: Only the stick with this USB serial number.
                          type: string
                        vendorId:
                          description: Four hex digits.
                          type: string
                      required:
                      - productId
                      - vendorId
                      type: object
                    type: array
                type: object
              maxDevices:
                default: 10
                description: The most sticks to use on one node; 0 for no limit.
                format: int32
                type: integer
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
              nodeSelector:
                additionalProperties:
                  type: string
                description: The labels of the nodes to look on.
                type: object
              pkcs11:
                default:
                  autoProvision: false
                  slotId: 0
                description: How to open each token.
                properties:
                  autoProvision:
                    default: false
                    description: Initialises a token that has no user PIN. Its SO PIN is random, and thrown away.
                    type: boolean
                  libraryPath:
                    description: >-
                      The module, in the agent's image. By default OpenSC, or the one for a token's
                      kind.
                    type: string
                  pinSecret:
                    description: Where the PIN is.
                    nullable: true
                    properties:
                      key:
                        description: The key. KEY.DEVICE takes its place for one device.
                        type: string
                      name:
                        description: The Secret.
                        type: string
                      namespace:
                        description: Accepted and ignored.
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  slotId:
                    default: 0
                    description: Picks the token by its slot; 0 means not set.
                    format: int32
                    type: integer
                  tokenLabel:
                    description: Picks the token by its label.
                    type: string
                type: object
              runAsUser:
                description: >-
                  The user of the agents of sticks and TPMs, who must be able to open the device
                  node. By default root.
                format: int64
                maximum: 2147483647.0
                minimum: 0.0
                nullable: true
                type: integer
              supplementalGroups:
                description: That user's further groups.
                items:
                  format: int64
                  maximum: 2147483647.0
                  minimum: 0.0
                  type: integer
                type: array
              tokens:
                description: Tokens that are not on USB.
                items:
                  description: A token on a node.
                  properties:
                    kind:
                      default: SoftHSM
                      description: SoftHSM or TPM.
                      enum:
                      - SoftHSM
                      - TPM
                      type: string
                    name:
                      description: Names the device, and its directory on the node. Another name is another token.
                      pattern: ^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$
                      type: string
                    nodeName:
                      description: The node that it is on. It may be left out for SoftHSM on a claim.
                      type: string
                    persistentVolumeClaim:
                      description: Keeps its files on this claim, and not on the node.
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 64
                type: array
            type: object
        title: HSMDevice
        type: object
    served: true
    storage: true
