{{- $image := required "set `image` to hutch's own; deploy/kubernetes/build-image makes one" .Values.image }}
{{- $fixed := dict "version" 1 "name" .Release.Name "owner" .Release.Name "image" $image }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hutch.metadata" . | nindent 2 }}
data:
  kubernetes.yaml: {{ merge $fixed .Values.sandboxes | toJson | quote }}
  policy.json: {{ .Values.policy | toJson | quote }}
