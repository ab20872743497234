# Keeps the Secret `web-certificate`, which cert-manager renews, copied onto the devices.
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMAccessPolicy
metadata:
  name: push-certificate
spec:
  paths: ["certificates/*"]
  writeNamespaces: [default]
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMPushSecret
metadata:
  name: web-certificate
  namespace: default
spec:
  secretName: web-certificate
  path: certificates/web
  keys:
    - key: tls.crt
    - key: tls.key
