apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hutch.metadata" . | nindent 2 }}
---
# All within this namespace, which should therefore hold nothing else.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "hutch.metadata" . | nindent 2 }}
rules:
  - apiGroups: [agents.x-k8s.io]
    resources: [sandboxes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [extensions.agents.x-k8s.io]
    resources: [sandboxclaims, sandboxwarmpools]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [extensions.agents.x-k8s.io]
    resources: [sandboxtemplates]
    verbs: [create, patch, delete]
  # For a pod's address, its key, and why it does not run.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Keys, and the secrets that clients store.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  # It owns the warm pools, so that they go with the chart.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ .Release.Name }}]
    verbs: [get]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    resourceNames: [{{ .Release.Name }}-sandbox, {{ .Release.Name }}-control]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "hutch.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .Release.Name }}
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name }}
    namespace: {{ .Release.Namespace }}
