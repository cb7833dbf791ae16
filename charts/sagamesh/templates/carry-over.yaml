{{- if include "sagamesh.carriesOver" . }}
{{- $operator := .Values.operator }}
# Copies the SQLite store into PostgreSQL, once the operator that used it has stopped.
apiVersion: batch/v1
kind: Job
metadata:
  name: sagamesh-carry-over-{{ .Release.Revision }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {app.kubernetes.io/name: sagamesh-carry-over, app.kubernetes.io/managed-by: {{ .Release.Service }}}
spec:
  backoffLimit: 10
  template:
    metadata:
      labels: {app.kubernetes.io/name: sagamesh-carry-over}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "sagamesh.pod" . | nindent 6 }}
      containers:
        - name: carry-over
          image: {{ include "sagamesh.image" . | quote }}
          imagePullPolicy: {{ $operator.image.pullPolicy }}
          args:
            - carry-over
            - /var/lib/sagamesh/sagamesh.db
            {{- if .Values.store.postgres.caFrom.name }}
            - --store-ca=/etc/postgres/ca.crt
            {{- end }}
          env:
            - {name: SAGAMESH_STORE, valueFrom: {secretKeyRef: {{ toJson .Values.store.postgres.urlFrom }}}}
          {{- include "sagamesh.container" . | nindent 10 }}
          volumeMounts:
            - {name: store, mountPath: /var/lib/sagamesh}
            {{- include "sagamesh.postgresMounts" . | nindent 12 }}
      volumes:
        - {name: store, persistentVolumeClaim: {claimName: store-sagamesh-operator-0}}
        {{- include "sagamesh.postgresVolumes" . | nindent 8 }}
{{- end }}
