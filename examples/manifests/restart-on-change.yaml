# A Deployment whose pods are replaced when `worker/queue` changes. See docs/restarts.md.
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMAccessPolicy
metadata:
  name: worker
spec:
  paths: [worker/queue]
  syncNamespaces: [default]
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata:
  name: queue
  namespace: default
spec:
  path: worker/queue
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  namespace: default
  labels:
    hsm.j5t.io/restart-on-change: "true"
spec:
  selector:
    matchLabels: { app: worker }
  template:
    metadata:
      labels: { app: worker }
    spec:
      containers:
        - name: worker
          image: busybox:1.37
          command: [sleep, "86400"]
          envFrom:
            - secretRef: { name: queue }
