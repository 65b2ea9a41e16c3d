{{- /* The sandboxes' NetworkPolicy admits pods with these two labels, and no others. */ -}}
{{- define "hutch.selector" -}}
hutch/instance: {{ .Release.Name }}
hutch/role: server
{{- end }}

{{- define "hutch.metadata" -}}
name: {{ .Release.Name }}
labels:
  app.kubernetes.io/name: hutch
  app.kubernetes.io/instance: {{ .Release.Name }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
