{{- if not .Values.store.postgres.urlFrom.name }}
{{- $name := "store-sagamesh-operator-0" }}
{{- $size := .Values.store.sqlite.size }}
{{- $class := .Values.store.sqlite.storageClassName }}
{{- $claim := lookup "v1" "PersistentVolumeClaim" .Release.Namespace $name }}
{{- /* The StatefulSet of 0.1.0 made its claim itself, and Helm cannot take that over. */}}
{{- $ours := or (not $claim) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $claim) .Release.Name) }}

{{- if $claim }}
  {{- $has := $claim.spec.resources.requests.storage }}
  {{- $itsClass := $claim.spec.storageClassName | default "" }}
  {{- if and $class (ne $class $itsClass) }}
    {{- fail (printf "the claim %s has the StorageClass %q, which cannot change. Set store.sqlite.storageClassName back; or back the store up, delete the claim and restore" $name $itsClass) }}
  {{- end }}
  {{- if le (include "sagamesh.bytes" $size | int64) (include "sagamesh.bytes" $has | int64) }}
    {{- $size = $has }}
  {{- else if not (and $itsClass (lookup "storage.k8s.io/v1" "StorageClass" "" $itsClass).allowVolumeExpansion) }}
    {{- fail (printf "the claim %s has %s, and its StorageClass cannot expand it. Set store.sqlite.size back; or back the store up, delete the claim and restore" $name $has) }}
  {{- else if not $ours }}
    {{- fail (printf "Helm did not make the claim %s, so first run: kubectl -n %s patch pvc %s -p '{\"spec\":{\"resources\":{\"requests\":{\"storage\":\"%s\"}}}}'" $name .Release.Namespace $name $size) }}
  {{- end }}
  {{- $class = $itsClass }}
{{- else if lookup "v1" "Namespace" "" "kube-system" }}
  {{- $classes := list }}
  {{- $canBind := false }}
  {{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
    {{- $classes = append $classes .metadata.name }}
    {{- $isDefault := regexMatch "is-default-class\":\"true" (toJson .metadata.annotations) }}
    {{- $canBind = or $canBind (ternary $isDefault (eq .metadata.name $class) (empty $class)) }}
  {{- end }}
  {{- if not $canBind }}
    {{- range (lookup "v1" "PersistentVolume" "" "").items }}
      {{- $canBind = or $canBind (and (eq .status.phase "Available") (eq (.spec.storageClassName | default "") $class)) }}
    {{- end }}
  {{- end }}
  {{- if not $canBind }}
    {{- fail (printf "the store would never get a volume: this cluster has no %s. Set store.sqlite.storageClassName to one of %v, install a provisioner, or use PostgreSQL with store.postgres.urlFrom" (ternary "default StorageClass" (print "StorageClass " $class) (empty $class)) $classes) }}
  {{- end }}
{{- end }}

{{- if $ours }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sagamesh.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: "Prune=false,Delete=false"}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ quote $size }}}}
  {{- with $class }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}
