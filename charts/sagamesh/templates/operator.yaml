{{- $egress := .Values.egress }}
{{- $egressCa := $egress.caFrom | default dict }}
{{- $egressClient := $egress.clientCertificateFrom | default dict }}
{{- $postgres := .Values.store.postgres }}
{{- $shared := $postgres.urlFrom.name }}
{{- $operator := .Values.operator }}
{{- $sidecar := .Values.sidecar }}
{{- $nats := .Values.nats }}
{{- if $nats.trial.enabled }}
{{- if $nats.url }}{{ fail "set either nats.url or nats.trial.enabled" }}{{ end }}
{{- $nats = dict "url" "nats://sagamesh-nats:4222" }}
{{- end }}
{{- $image := include "sagamesh.image" . }}
{{- $sidecarImage := printf "%s:%s" $sidecar.image.repository ($sidecar.image.tag | default .Chart.AppVersion) -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "sagamesh.localMetadata" . | nindent 2 }}
spec:
  {{- if $shared }}
  replicas: {{ $postgres.replicas }}
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  {{- else }}
  # Unlike a StatefulSet, this replaces a pod whose node is lost. A lock on the volume keeps the store to one process.
  replicas: 1
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  {{- end }}
  selector:
    matchLabels: {{- include "sagamesh.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sagamesh.labels" . | nindent 8 }}
      {{- if .Values.monitoring.annotations }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7412"}
      {{- end }}
    spec:
      serviceAccountName: sagamesh-operator
      {{- include "sagamesh.pod" . | nindent 6 }}
      {{- if $shared }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "sagamesh.selector" . | nindent 14 }}
          matchLabelKeys: [pod-template-hash]
      # As a second constraint, it would switch the first off on nodes that have no zone.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: {{- include "sagamesh.selector" . | nindent 20 }}
      {{- else if .Values.store.sqlite.takeOwnership }}
      initContainers:
        - name: take-ownership
          image: {{ quote $image }}
          imagePullPolicy: {{ $operator.image.pullPolicy }}
          command: [chown, -R, "7400:7400", /var/lib/sagamesh]
          resources: {{ toJson $operator.resources }}
          securityContext: {runAsUser: 0, runAsNonRoot: false, capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE]}}
          volumeMounts: [{name: store, mountPath: /var/lib/sagamesh}]
      {{- end }}
      containers:
        - name: operator
          image: {{ quote $image }}
          imagePullPolicy: {{ $operator.image.pullPolicy }}
          args:
            - --namespace={{ .Release.Namespace }}
            - {{ dict "image" $sidecarImage "pullPolicy" $sidecar.image.pullPolicy "pullSecrets" ($sidecar.imagePullSecrets | default list) "mode" ($sidecar.mode | default "redirect") "resources" $sidecar.resources "log" $sidecar.log "scrapeAnnotations" .Values.monitoring.annotations | toJson | printf "--sidecar=%s" | quote }}
            {{- if .Values.gateway.enabled }}
            - {{ dict "image" $image "pullPolicy" $operator.image.pullPolicy "pullSecrets" (.Values.gateway.imagePullSecrets | default list) "resources" .Values.gateway.resources "scrapeAnnotations" .Values.monitoring.annotations | toJson | printf "--gateway=%s" | quote }}
            {{- end }}
            - --backlog={{ int .Values.limits.backlog }}
            - --calls-per-destination={{ int (.Values.limits.callsPerDestination | default 512) }}
            - --ledger-quota-mib={{ int .Values.limits.ledgerQuotaMiB }}
            - --certificate-lifetime={{ .Values.certificates.lifetime }}
            - --root-lifetime={{ .Values.certificates.rootLifetime }}
            - --log={{ $operator.log }}
            {{- with .Values.tracing.otlp }}
            - {{ print "--otlp=" . | quote }}
            {{- end }}
            {{- with $nats.url }}
            - {{ print "--nats=" . | quote }}
            - --nats-prefix={{ $.Values.nats.prefix | default "sagamesh" }}
            {{- end }}
            {{- if $nats.secret }}
            - --nats-secret=/etc/nats
            {{- end }}
            {{- if .Values.nats.trial.enabled }}
            - --trial-nats-secret=sagamesh-nats
            {{- end }}
            {{- if $postgres.caFrom.name }}
            - --store-ca=/etc/postgres/ca.crt
            {{- end }}
            {{- if .Values.paused }}
            - --paused
            {{- end }}
            {{- if include "sagamesh.carriesOver" . }}
            - --await-carry-over
            {{- end }}
            {{- range .Values.egress.allow }}
            - --egress={{ . }}
            {{- end }}
            {{- with $egress.proxy }}
            - {{ print "--egress-proxy=" . | quote }}
            {{- end }}
            {{- range $egress.noProxy }}
            - --egress-no-proxy={{ . }}
            {{- end }}
            {{- if $egressCa.name }}
            - --egress-ca=/etc/egress/ca/ca.crt
            {{- end }}
            {{- if $egressClient.name }}
            - --egress-client-certificate=/etc/egress/client
            {{- end }}
          env:
            - name: SAGAMESH_STORE
              {{- if $shared }}
              valueFrom: {secretKeyRef: {{ toJson $postgres.urlFrom }}}
              {{- else }}
              value: /var/lib/sagamesh/sagamesh.db
              {{- end }}
            - {name: SAGAMESH_MEMORY_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
            {{- if ($egress.proxyFrom).name }}
            - {name: SAGAMESH_EGRESS_PROXY, valueFrom: {secretKeyRef: {{ toJson $egress.proxyFrom }}}}
            {{- end }}
          ports:
            - {name: api, containerPort: 7402}
            - {name: mesh, containerPort: 7411}
            - {name: sagamesh-admin, containerPort: 7412}
            - {name: sidecars, containerPort: 7443}
            - {name: webhooks, containerPort: 7444}
          startupProbe: {httpGet: {path: /readyz, port: sagamesh-admin}, periodSeconds: 1, failureThreshold: 600}
          readinessProbe: {httpGet: {path: /readyz, port: sagamesh-admin}, periodSeconds: 2, timeoutSeconds: 2}
          livenessProbe: {httpGet: {path: /readyz, port: sagamesh-admin}, periodSeconds: 10, timeoutSeconds: 5}
          {{- if $shared }}
          # Lets the API server and callers turn to another replica before this one stops listening.
          lifecycle: {preStop: {sleep: {seconds: 2}}}
          {{- end }}
          {{- include "sagamesh.container" . | nindent 10 }}
          volumeMounts:
            {{- if not $shared }}
            - {name: store, mountPath: /var/lib/sagamesh}
            {{- end }}
            {{- include "sagamesh.postgresMounts" . | nindent 12 }}
            {{- if $nats.secret }}
            - {name: nats, mountPath: /etc/nats, readOnly: true}
            {{- end }}
            {{- if $egressCa.name }}
            - {name: egress-ca, mountPath: /etc/egress/ca, readOnly: true}
            {{- end }}
            {{- if $egressClient.name }}
            - {name: egress-client, mountPath: /etc/egress/client, readOnly: true}
            {{- end }}
      volumes:
        {{- if not $shared }}
        - {name: store, persistentVolumeClaim: {claimName: store-sagamesh-operator-0}}
        {{- end }}
        {{- include "sagamesh.postgresVolumes" . | nindent 8 }}
        {{- with $nats.secret }}
        - {name: nats, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with $egressCa.name }}
        - {name: egress-ca, secret: {secretName: {{ quote . }}, items: [{key: {{ quote $egressCa.key }}, path: ca.crt}]}}
        {{- end }}
        {{- with $egressClient.name }}
        - {name: egress-client, secret: {secretName: {{ quote . }}}}
        {{- end }}
{{- if $shared }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "sagamesh.localMetadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "sagamesh.selector" . | nindent 6 }}
{{- end }}
