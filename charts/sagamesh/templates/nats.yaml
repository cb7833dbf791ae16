{{- with .Values.nats.trial }}
{{- if .enabled }}
{{- $metadata := printf "{name: sagamesh-nats, namespace: %s}" (quote $.Release.Namespace) -}}
# Without a token, any pod could read and forge any namespace's events. The operator makes one up.
apiVersion: v1
kind: Secret
metadata: {{ $metadata }}
{{- with (lookup "v1" "Secret" $.Release.Namespace "sagamesh-nats").data }}
data: {{ toJson . }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{ $metadata }}
spec:
  serviceName: sagamesh-nats
  selector: {matchLabels: {app.kubernetes.io/name: sagamesh-nats}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: {{ quote .size }}}}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sagamesh-nats, sagamesh.io/inject: disabled}
    spec:
      {{- include "sagamesh.runAs" (list $ 65534) | nindent 6 }}
      containers:
        - name: nats
          image: {{ quote .image }}
          command: [nats-server, --jetstream, --store_dir=/data, "--auth=$(TOKEN)"]
          env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: sagamesh-nats, key: token}}}]
          ports: [{name: nats, containerPort: 4222}]
          readinessProbe: {tcpSocket: {port: nats}, periodSeconds: 2}
          resources: {requests: {cpu: 20m, memory: 32Mi}, limits: {cpu: "1", memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}]
---
apiVersion: v1
kind: Service
metadata: {{ $metadata }}
spec:
  selector: {app.kubernetes.io/name: sagamesh-nats}
  ports: [{name: nats, port: 4222}]
{{- end }}
{{- end }}
