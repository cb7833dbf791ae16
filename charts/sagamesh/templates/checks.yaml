{{- /* What would otherwise hang an install, or break something in silence. Without a cluster, each lookup finds nothing. */}}

{{- if and (kindIs "invalid" .Values.gateway.enabled) (.Capabilities.APIVersions.Has "sagamesh.io/v1alpha1/ApiGateway") }}
  {{- range (lookup "sagamesh.io/v1alpha1" "ApiGateway" "" "").items }}
    {{- if dig "status" "address" "" . }}
      {{- fail (printf "the ApiGateway %s/%s is in service. Set gateway.enabled=true to go on running gateways" .metadata.namespace .metadata.name) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- $defaulted := false }}
{{- range (lookup "v1" "LimitRange" .Release.Namespace "").items }}
  {{- range .spec.limits }}{{ $defaulted = or $defaulted (dig "default" "cpu" "" .) }}{{ end }}
{{- end }}
{{- range (lookup "v1" "ResourceQuota" .Release.Namespace "").items }}
  {{- if and (dig "spec" "hard" "limits.cpu" "" .) (not $defaulted) (not (dig "limits" "cpu" "" $.Values.operator.resources)) }}
    {{- fail (printf "the quota %s would refuse the operator's pod. Set operator.resources.limits.cpu" .metadata.name) }}
  {{- end }}
{{- end }}
