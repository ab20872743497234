# A password that is made once, kept on the devices, and delivered with a connection URL.
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMAccessPolicy
metadata:
  name: shop-database
spec:
  paths: [shop/database]
  syncNamespaces: [default]
  writeNamespaces: [default]
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata:
  name: shop-database
  namespace: default
spec:
  path: shop/database
  secretType: kubernetes.io/basic-auth
  generate:
    keys: [{ key: password }]
  templates:
    username: shop
    url: "postgres://shop:{{ password | urlencode }}@postgres:5432/shop"
