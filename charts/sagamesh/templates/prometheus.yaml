{{- if .Values.prometheus.enabled }}
{{- $metadata := printf "{name: sagamesh-prometheus, namespace: %s}" (quote .Release.Namespace) }}
{{- $alerts := include "sagamesh.alerts" . -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{ $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sagamesh-prometheus}
rules: [{apiGroups: [""], resources: [pods], verbs: [list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sagamesh-prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sagamesh-prometheus}
subjects: [{kind: ServiceAccount, name: sagamesh-prometheus, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {{ $metadata }}
data:
  alerts.yaml: {{ quote $alerts }}
  prometheus.yaml: |
    global: {scrape_interval: 5s, scrape_timeout: 4s, evaluation_interval: 5s}
    rule_files: [alerts.yaml]
    scrape_configs:
      - job_name: sagamesh
        kubernetes_sd_configs: [{role: pod}]
        relabel_configs:
          - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: sagamesh-admin, action: keep}
          - {source_labels: [__meta_kubernetes_pod_phase], regex: Running, action: keep}
          - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
          - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ $metadata }}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: sagamesh-prometheus}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sagamesh-prometheus, sagamesh.io/inject: disabled}
      annotations: {sagamesh.io/rules: {{ sha256sum $alerts | quote }}}
    spec:
      serviceAccountName: sagamesh-prometheus
      {{- include "sagamesh.runAs" (list . 65534) | nindent 6 }}
      containers:
        - name: prometheus
          image: {{ quote .Values.prometheus.image }}
          args:
            - --config.file=/etc/prometheus/prometheus.yaml
            - --storage.tsdb.path=/prometheus
            - --storage.tsdb.retention.time=24h
            - --storage.tsdb.retention.size=1GB
          ports: [{name: http, containerPort: 9090}]
          readinessProbe: {httpGet: {path: /-/ready, port: http}, periodSeconds: 2}
          resources: {requests: {cpu: 20m, memory: 128Mi}, limits: {cpu: "1", memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: configuration, mountPath: /etc/prometheus}, {name: data, mountPath: /prometheus}]
      volumes:
        - {name: configuration, configMap: {name: sagamesh-prometheus}}
        - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {{ $metadata }}
spec:
  selector: {app.kubernetes.io/name: sagamesh-prometheus}
  ports: [{name: http, port: 9090}]
{{- end }}
