# Delivers `shared/mail` as the Secret `mail` to every namespace with the label. See docs/sharing.md.
#   kubectl label namespace default example.com/mail=true
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMAccessPolicy
metadata:
  name: shared-mail
spec:
  paths: [shared/mail]
  syncNamespaceSelector:
    matchLabels: { example.com/mail: "true" }
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSharedSecret
metadata:
  name: mail
spec:
  namespaceSelector:
    matchLabels: { example.com/mail: "true" }
  template:
    path: shared/mail
