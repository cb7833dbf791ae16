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

{{- define "sagamesh.resources" -}}
[sagas, sagaruns, circuitpolicies, outboxes, subscriptions, topics, apigateways]
{{- end }}

{{- define "sagamesh.subjects" -}}
[{kind: ServiceAccount, name: sagamesh-operator, namespace: {{ .Release.Namespace | quote }}}]
{{- end }}

{{/* Takes the chart's context, the end of a name, and further labels. */}}
{{- define "sagamesh.monitoringMetadata" -}}
{{- $chart := index . 0 -}}
name: sagamesh-{{ index . 1 }}
namespace: {{ $chart.Release.Namespace | quote }}
labels: {{ merge (dict) $chart.Values.monitoring.labels (index . 2) (include "sagamesh.labels" $chart | fromYaml) | toJson }}
{{- end }}

{{- define "sagamesh.alerts" -}}
{{- $alerts := .Files.Get "alerts.yaml" | fromYaml }}
{{- with $page := .Values.monitoring.runbooks }}
{{- range $alerts.groups }}
{{- range .rules }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $page (lower .alert)) }}
{{- end }}
{{- end }}
{{- end }}
{{- toYaml $alerts }}
{{- end }}
