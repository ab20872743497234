---
# Generated from the types of hsm-k8s.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hsmmeasurements.hsm.j5t.io
spec:
  group: hsm.j5t.io
  names:
    kind: HSMMeasurement
    plural: hsmmeasurements
    singular: hsmmeasurement
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A whole set of PCR values, which HSMMachines can share. Deleting it withdraws
          it from all.
        properties:
          spec:
            description: One way in which machines may have booted.
            properties:
              pcrs:
                additionalProperties:
                  pattern: ^(0x)?[0-9a-fA-F]{64}$
                  type: string
                description: Values of the SHA-256 bank in hex, by their index from 0 to 15. All must match.
                maxProperties: 16
                minProperties: 1
                type: object
                x-kubernetes-validations:
                - message: a PCR's index is from 0 to 15
                  rule: self.all(k, k.matches('^([0-9]|1[0-5])$'))
            required:
            - pcrs
            type: object
        required:
        - spec
        title: HSMMeasurement
        type: object
    served: true
    storage: true
