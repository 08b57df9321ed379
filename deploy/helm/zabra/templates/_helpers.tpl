{{/* It leaves room for "-peers", and for the hash that Kubernetes adds to a StatefulSet's name. */}}
{{- define "zabra.name" -}}
{{- ternary .Release.Name (printf "%s-zabra" .Release.Name) (contains "zabra" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "zabra.selector" -}}
app.kubernetes.io/name: zabra
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "zabra.labels" -}}
{{ include "zabra.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Nothing here depends on the number of replicas, so scaling restarts no member. */}}
{{- define "zabra.config" -}}
dataDir=/data
clientPort=2181
admin.serverAddress=0.0.0.0
zabra.discover={{ include "zabra.name" . }}-peers.{{ .Release.Namespace }}.svc:2888
zabra.voters={{ .Values.voters }}
zabra.secretFile=/secret/{{ .Values.secret.key }}
{{- with .Values.secret.acceptedKey }}
zabra.acceptedSecretFile=/secret/{{ . }}
{{- end }}
{{- range $key, $value := .Values.settings }}
{{ $key }}={{ kindIs "float64" $value | ternary (int64 $value) $value }}
{{- end }}
{{- end }}
