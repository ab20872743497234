# What a team keeps in Git. Its first look comes before any secret is stored.
{ apiVersion: v1, kind: ServiceAccount, metadata: { name: app } }
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata: { name: generated }
spec:
  path: shop/generated
  generate: { keys: [{ key: password }, { key: signing, type: EC }], rotateEvery: 720h }
  templates:
    auth: "{{ htpasswd('app', password) }}"
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata: { name: fleeting }
spec: { path: shop/fleeting, target: { deleteWithSource: true } }
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata: { name: layered }
spec:
  sources: [{ path: shop/base }, { path: shop/overrides, optional: true }, { path: shop/never, optional: true }]
  target: { deleteWithSource: true }
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata: { name: manual }
spec: { path: shop/base, autoSync: false }
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata: { name: sealed }
spec: { path: shop/base, target: { immutable: true, replace: true } }
---
apiVersion: v1
kind: Secret
metadata: { name: theirs, annotations: { hsm.j5t.io/accept-from: guest } }
stringData: { own: "1" }
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata: { name: guest }
spec: { path: shop/guest, secretName: theirs, target: { merge: true, deleteWithSource: true } }
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSharedSecret
metadata: { name: shared }
spec:
  namespaceSelector:
    matchExpressions: [{ key: kubernetes.io/metadata.name, operator: In, values: [default, kube-public] }]
  template: { path: shop/shared, generate: { keys: [{ key: token }] } }
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMPushSecret
metadata: { name: certificate }
spec: { secretName: certificate, path: shop/certificate }
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMRegistry
metadata: { name: home }
spec: { server: registry.example.com, selfHosted: { lifetime: 24h }, grants: [{ namespaces: [default], repositories: [web] }] }
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMPullBinding
metadata: { name: web }
spec: { serviceAccountName: app, selfHosted: { server: registry.example.com, repositories: [web] } }
