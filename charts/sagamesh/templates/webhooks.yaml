{{- define "sagamesh.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: Fail
# The operator fills in caBundle.
clientConfig:
  service: {name: sagamesh-operator, namespace: {{ .namespace | quote }}, path: {{ .path }}}
{{- end -}}

apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "sagamesh.metadata" . | nindent 2 }}
# A webhook's two selectors must both match, so "the namespace or the pod opts in" takes two webhooks.
webhooks:
  {{- range $by := list "namespace" "pod" }}
  - name: {{ $by }}.inject.sagamesh.io
    {{- include "sagamesh.webhook" (dict "namespace" $.Release.Namespace "path" "/inject") | nindent 4 }}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
    matchConditions:
      - {name: has-its-own-network, expression: "!has(object.spec.hostNetwork) || !object.spec.hostNetwork"}
      - name: is-not-for-windows
        expression: >-
          object.spec.?os.name.orValue('') != 'windows' &&
          object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('') != 'windows'
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
        - {key: sagamesh.io/inject, operator: {{ ternary "In" "NotIn" (eq $by "namespace") }}, values: [enabled]}
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [sagamesh-operator]}
        {{- if eq $by "namespace" }}
        - {key: sagamesh.io/inject, operator: NotIn, values: [disabled]}
        {{- else }}
        - {key: sagamesh.io/inject, operator: In, values: [enabled]}
        {{- end }}
  {{- end }}
  - name: sign-in.sagamesh.io
    {{- include "sagamesh.webhook" (dict "namespace" .Release.Namespace "path" "/sign-in") | nindent 4 }}
    rules: [{apiGroups: [sagamesh.io], apiVersions: [v1alpha1], resources: [signins], operations: [CREATE, UPDATE]}]
    # So that its deletion never waits for the operator.
    matchConditions: [{name: is-not-being-deleted, expression: "!has(object.metadata.deletionTimestamp) || oldObject == null"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "sagamesh.metadata" . | nindent 2 }}
webhooks:
  - name: validate.sagamesh.io
    {{- include "sagamesh.webhook" (dict "namespace" .Release.Namespace "path" "/validate") | nindent 4 }}
    rules:
      - apiGroups: [sagamesh.io]
        apiVersions: [v1alpha1]
        resources: {{ include "sagamesh.resources" . }}
        operations: [CREATE, UPDATE]
