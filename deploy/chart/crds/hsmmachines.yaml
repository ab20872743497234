---
# Generated from the types of hsm-k8s.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hsmmachines.hsm.j5t.io
spec:
  group: hsm.j5t.io
  names:
    kind: HSMMachine
    plural: hsmmachines
    singular: hsmmachine
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.approved
      name: Approved
      type: boolean
    - jsonPath: .spec.revoked
      name: Revoked
      type: boolean
    - jsonPath: .status.enrolledTime
      name: Enrolled
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A machine that may join the cluster under this name, once it has proven what it
          is.
        properties:
          spec:
            description: What the machine of this Node's name must prove, and what it then gets.
            properties:
              approved:
                default: false
                description: Until this is set, the machine is pending, and gets nothing.
                type: boolean
              code:
                description: "For a machine with no TPM: lets it join once."
                nullable: true
                properties:
                  expires:
                    description: When it ends.
                    format: date-time
                    type: string
                  sha256:
                    description: Its hash, in hex.
                    pattern: ^[0-9a-f]{64}$
                    type: string
                required:
                - expires
                - sha256
                type: object
              endorsementKey:
                description: Its TPM.
                nullable: true
                properties:
                  fingerprint:
                    description: "sha256: and the hash of its SubjectPublicKeyInfo, in hex."
                    nullable: true
                    pattern: ^sha256:[0-9a-fA-F]{64}$
                    type: string
                  maker:
                    description: >-
                      A key of the ConfigMap hsm-tpm-makers, in the operator's namespace, which holds
                      the maker's CAs.
                    nullable: true
                    type: string
                  serialNumber:
                    description: In hex.
                    nullable: true
                    pattern: ^[0-9a-fA-F:]+$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: give either fingerprint, or maker and serialNumber
                  rule: >-
                    has(self.fingerprint) != has(self.maker) && has(self.maker) ==
                    has(self.serialNumber)
              measurements:
                description: The names of HSMMeasurements. It must show one of them whole.
                items:
                  type: string
                maxItems: 16
                type: array
              paths:
                description: >-
                  The secrets that it may fetch with its TPM, as patterns like those of an
                  HSMAccessPolicy.
                items:
                  pattern: ^((\*|[A-Za-z0-9._-]+)/)*(\*\*?|[A-Za-z0-9._-]+)$
                  type: string
                type: array
              reenrolment:
                description: Any new text here lets it enrol once more, although its Node exists.
                type: string
              revoked:
                default: false
                description: It gets nothing any more, and its record keeps it from applying again.
                type: boolean
            type: object
          status:
            description: What the machine has done.
            nullable: true
            properties:
              address:
                description: Where it applied from.
                nullable: true
                type: string
              enrolledTime:
                description: When it last got a token to join with.
                format: date-time
                nullable: true
                type: string
              shownPcrs:
                additionalProperties:
                  type: string
                description: What its TPM last showed that was not approved.
                nullable: true
                type: object
              usedCode:
                description: The hash of the code that it has used.
                nullable: true
                type: string
              usedReenrolment:
                description: The last reenrolment for which it got a certificate.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: HSMMachine
        type: object
    served: true
    storage: true
    subresources:
      status: {}
