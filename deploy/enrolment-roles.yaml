# What `hsm-operator serve --enrol-listen` needs beyond hsm-secrets-operator of roles.yaml.
# Bind it to the operator's account with a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hsm-secrets-enrolment
rules:
  - { apiGroups: [hsm.j5t.io], resources: [hsmmachines], verbs: [get, list, watch, create, patch] }
  - { apiGroups: [hsm.j5t.io], resources: [hsmmachines/status], verbs: [patch] }
  - { apiGroups: [hsm.j5t.io], resources: [hsmmeasurements], verbs: [get, create] }
  - { apiGroups: [""], resources: [nodes], verbs: [get, list] }
  - { apiGroups: [""], resources: [configmaps], resourceNames: [hsm-tpm-makers], verbs: [get] }
  - { apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list, watch] }
  - { apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [patch] }
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kube-apiserver-client-kubelet]
    verbs: [approve]
---
# An enrolled machine's token may ask for a certificate. Bind nothing to this group that approves one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hsm-secrets-bootstrappers
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-bootstrapper" }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:hsm-secrets" }
