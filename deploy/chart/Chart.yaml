apiVersion: v2
name: hsm-secrets-operator
description: Mirrors secrets across hardware security modules and delivers them to Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [hsm, pkcs11, secrets]
