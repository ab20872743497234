# First: kubectl hsm create shop/tls --from-file cert=fullchain.pem --from-file key=privkey.pem
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMAccessPolicy
metadata:
  name: shop-tls
spec:
  paths: [shop/tls]
  syncNamespaces: [default]
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata:
  name: shop-tls
  namespace: default
spec:
  path: shop/tls
  secretType: kubernetes.io/tls
  keys:
    - { key: cert, as: tls.crt }
    - { key: key, as: tls.key }
