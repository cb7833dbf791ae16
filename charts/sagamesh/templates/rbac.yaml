apiVersion: v1
kind: ServiceAccount
metadata: {{- include "sagamesh.localMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "sagamesh.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods, services], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  {{- range include "sagamesh.resources" . | fromYamlArray }}
  - {apiGroups: [sagamesh.io], resources: [{{ . }}], verbs: [list, watch]}
  - {apiGroups: [sagamesh.io], resources: [{{ . }}/status], verbs: [patch]}
  {{- end }}
  - {apiGroups: [sagamesh.io], resources: [sagaruns], verbs: [delete]}
  # To learn who uses the sagamesh command, and what they may do.
  - {apiGroups: [sagamesh.io], resources: [signins], verbs: [get, list, delete]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  # To fit a sidecar to its pod's namespace.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
  {{- if .Values.gateway.enabled }}
  - {apiGroups: [""], resources: [services, serviceaccounts], verbs: [get, create, patch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, create, patch]}
  {{- end }}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [sagamesh-operator]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "sagamesh.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sagamesh-operator}
subjects: {{ include "sagamesh.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "sagamesh.localMetadata" . | nindent 2 }}
rules:
  # RBAC cannot limit a create to one name.
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [sagamesh-store], verbs: [get, patch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [sagamesh-operator, sagamesh-nats], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "sagamesh.localMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sagamesh-operator}
subjects: {{ include "sagamesh.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sagamesh-secret-reader
  labels: {{- include "sagamesh.labels" . | nindent 4 }}
rules:
  # ConfigMaps hold the descriptors of gRPC calls.
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get]}
{{- if .Values.secrets.clusterWide }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sagamesh-secret-reader
  labels: {{- include "sagamesh.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sagamesh-secret-reader}
subjects: {{ include "sagamesh.subjects" . }}
{{- end }}
---
# Whoever may edit a namespace may edit its Sagamesh resources.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sagamesh-edit
  labels:
    {{- include "sagamesh.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [sagamesh.io]
    resources: {{ include "sagamesh.resources" . }}
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# Whoever may view a namespace may view them. A SagaRun's input is as readable as a ConfigMap.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sagamesh-view
  labels:
    {{- include "sagamesh.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [sagamesh.io]
    resources: {{ include "sagamesh.resources" . }}
    verbs: [get, list, watch]
---
# No such resource as runs is stored in Kubernetes. The operator asks whether its user has these rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sagamesh-view-runs
  labels: {{- include "sagamesh.labels" . | nindent 4 }}
rules:
  - {apiGroups: [sagamesh.io], resources: [signins], verbs: [create]}
  - {apiGroups: [sagamesh.io], resources: [runs], verbs: [get, list]}
---
# A namespace's admin has it, and so may grant it there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sagamesh-operate-runs
  labels:
    {{- include "sagamesh.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [sagamesh.io], resources: [signins], verbs: [create]}
  - {apiGroups: [sagamesh.io], resources: [runs], verbs: [get, list, create, update, delete]}
---
# The way to the operator, through the API server. Without a ticket it leads to nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sagamesh-reach
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sagamesh.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["https:sagamesh-operator:443"], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sagamesh-reach
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sagamesh.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sagamesh-reach}
subjects:
  {{- range dig "access" "groups" (list "system:authenticated") .Values.AsMap }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ . | quote }}}
  {{- end }}
