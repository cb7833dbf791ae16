apiVersion: v1
kind: Service
metadata: {{- include "sagamesh.localMetadata" . | nindent 2 }}
spec:
  selector: {{- include "sagamesh.selector" . | nindent 4 }}
  ports:
    - {name: webhooks, port: 443, targetPort: webhooks}
    - {name: sidecars, port: 7443, targetPort: sidecars}
---
# The run API.
apiVersion: v1
kind: Service
metadata:
  name: sagas
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sagamesh.labels" . | nindent 4 }}
spec:
  selector: {{- include "sagamesh.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: api}
