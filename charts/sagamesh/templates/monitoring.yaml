{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor }}
{{- range $name, $selector := dict "operator" "{key: app.kubernetes.io/name, operator: In, values: [sagamesh-operator]}" "gateways" "{key: sagamesh.io/gateway, operator: Exists}" "sidecars" "{key: sagamesh.io/sidecar, operator: Exists}" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "sagamesh.monitoringMetadata" (list $ $name dict) | nindent 2 }}
spec:
  namespaceSelector: {any: true}
  selector: {matchExpressions: [{{ $selector }}]}
  podMetricsEndpoints: [{port: sagamesh-admin}]
{{- end }}
{{- end }}
{{- if $monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "sagamesh.monitoringMetadata" (list $ "alerts" dict) | nindent 2 }}
spec: {{- include "sagamesh.alerts" . | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboards }}
{{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
{{- $name := base $path | trimSuffix ".json" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "sagamesh.monitoringMetadata" (list $ (print "dashboard-" $name) (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  sagamesh-{{ $name }}.json: {{ $.Files.Get $path | quote }}
{{- end }}
{{- end }}
