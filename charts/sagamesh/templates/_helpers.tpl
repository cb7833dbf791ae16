{{- define "sagamesh.selector" -}}
app.kubernetes.io/name: sagamesh-operator
{{- end }}

{{- define "sagamesh.labels" -}}
{{ include "sagamesh.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of the operator's cluster-wide objects. There is one Sagamesh in a cluster, so names are fixed. */}}
{{- define "sagamesh.metadata" -}}
name: sagamesh-operator
labels: {{- include "sagamesh.labels" . | nindent 2 }}
{{- end }}

{{- define "sagamesh.localMetadata" -}}
{{ include "sagamesh.metadata" . }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "sagamesh.subjects" -}}
[{kind: ServiceAccount, name: sagamesh-operator, namespace: {{ .Release.Namespace | quote }}}]
{{- end }}
