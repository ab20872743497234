# Secrets as files in a pod, with no Secret in etcd. See docs/files.md.
#
# It needs the chart's value cluster.csi.enabled=true, and:
#   kubectl hsm create shop/database --from-literal username=shop --from-literal password=...
#   kubectl hsm create shop/signing --from-file key=signing.der
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shop
  namespace: default
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMAccessPolicy
metadata:
  name: shop-files
spec:
  paths: ["shop/**"]
  verbs: [read]
  subjects:
    - { kind: ServiceAccount, name: shop, namespace: default }
---
apiVersion: v1
kind: Pod
metadata:
  name: shop
  namespace: default
spec:
  serviceAccountName: shop
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsUser: 10001
    runAsGroup: 10001
    # The files belong to this group. Without it, only root can read them.
    fsGroup: 10001
  containers:
    - name: shop
      image: busybox:1.37
      command: [sleep, "86400"]
      volumeMounts:
        - { name: secrets, mountPath: /secrets }
  volumes:
    - name: secrets
      csi:
        driver: hsm.j5t.io
        readOnly: true
        volumeAttributes:
          paths: shop/database, shop/signing
          keys: password, shop/signing:key=signing.der
