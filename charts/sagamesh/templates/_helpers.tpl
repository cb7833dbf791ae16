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

{{- define "sagamesh.image" -}}
{{ .Values.operator.image.repository }}:{{ .Values.operator.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* What the operator has in common with the Job that carries its store over. */}}
{{- define "sagamesh.pod" -}}
imagePullSecrets: {{ toJson .Values.operator.imagePullSecrets }}
nodeSelector: {{ merge (dict) .Values.operator.nodeSelector (dict "kubernetes.io/os" "linux") | toJson }}
tolerations:
  {{- range .Values.operator.tolerations }}
  - {{ toJson . }}
  {{- end }}
  {{- range list "not-ready" "unreachable" }}
  - {key: node.kubernetes.io/{{ . }}, operator: Exists, effect: NoExecute, tolerationSeconds: {{ dig "lostNodeSeconds" 15 $.Values.operator | int }}}
  {{- end }}
priorityClassName: {{ .Values.operator.priorityClassName | quote }}
{{ include "sagamesh.runAs" (list . 7400) }}
{{- end }}

{{/* Takes the chart's context and a user id. OpenShift chooses the ids itself, and refuses any others. */}}
{{- define "sagamesh.runAs" -}}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  {{- if not ((first .).Capabilities.APIVersions.Has "security.openshift.io/v1") }}
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  {{- end }}
{{- end }}

{{- define "sagamesh.container" -}}
resources: {{ toJson .Values.operator.resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "sagamesh.postgresMounts" -}}
{{- if .Values.store.postgres.caFrom.name }}
- {name: postgres-ca, mountPath: /etc/postgres, readOnly: true}
{{- end }}
{{- if .Values.store.postgres.clientSecret }}
- {name: postgres-client, mountPath: /etc/postgres-client, readOnly: true}
{{- end }}
{{- end }}

{{- define "sagamesh.postgresVolumes" -}}
{{- with .Values.store.postgres.caFrom.name }}
- {name: postgres-ca, secret: {secretName: {{ quote . }}, items: [{key: {{ quote $.Values.store.postgres.caFrom.key }}, path: ca.crt}]}}
{{- end }}
{{- with .Values.store.postgres.clientSecret }}
- {name: postgres-client, secret: {secretName: {{ quote . }}}}
{{- end }}
{{- end }}

{{/*
Whether PostgreSQL is named while the runs are still on the SQLite volume. The operator says in its ConfigMap which kind of
store it last used. 0.1.0 kept no ConfigMap, so there a Deployment without that volume shows that it was on PostgreSQL already.
*/}}
{{- define "sagamesh.carriesOver" -}}
{{- if and .Values.store.postgres.urlFrom.name (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "store-sagamesh-operator-0") }}
{{- $last := lookup "v1" "ConfigMap" .Release.Namespace "sagamesh-store" | dig "data" "kind" "" }}
{{- $deployment := lookup "apps/v1" "Deployment" .Release.Namespace "sagamesh-operator" }}
{{- if and (ne $last "postgres") (or (not $deployment) (regexMatch "--await-carry-over|store-sagamesh-operator-0" (toJson $deployment.spec))) }}true{{ end }}
{{- end }}
{{- end }}

{{/* The bytes in a quantity such as 10Gi. */}}
{{- define "sagamesh.bytes" -}}
{{- $units := dict "" 1 "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 "Pi" 1125899906842624 }}
{{- mulf (regexFind "^[0-9.]+" .) (get $units (regexFind "[a-zA-Z]*$" .)) | int64 }}
{{- end }}
