# An SSH key that is made anew every 90 days. Its public half is under ssh-privatekey.pub.
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMAccessPolicy
metadata:
  name: deploy-key
spec:
  paths: [ci/deploy-key]
  syncNamespaces: [default]
  writeNamespaces: [default]
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata:
  name: deploy-key
  namespace: default
spec:
  path: ci/deploy-key
  secretType: kubernetes.io/ssh-auth
  generate:
    keys: [{ key: ssh-privatekey, type: SSH }]
    rotateEvery: 2160h
