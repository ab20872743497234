#!/bin/sh
# Prints the chart as plain manifests. Arguments go to `helm template`: --set image.repository=…
set -eu

namespace=hsm-secrets-operator-system
objects=$("${HELM:-helm}" template hsm-secrets-operator "$(dirname "$0")/chart" --namespace $namespace "$@")

cat <<END
# Written by deploy/manifests.sh. Apply the CRDs first:
#   kubectl apply --server-side -f deploy/chart/crds
apiVersion: v1
kind: Namespace
metadata:
  name: $namespace
  labels:
    # Agents and discovery mount folders of their node.
    pod-security.kubernetes.io/enforce: privileged
END
printf '%s\n' "$objects" | grep -vE '^$|^# Source: |^ *helm\.sh/chart: |^ *app\.kubernetes\.io/managed-by: Helm$'
