{{- if not .Values.secret.existing }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (include "zabra.name" .)).data | default dict }}
{{- range $key := compact (list .Values.secret.key .Values.secret.acceptedKey) }}
{{- $_ := set $data $key (get $data $key | default (randAlphaNum 48 | b64enc)) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "zabra.name" . }}
  labels: {{- include "zabra.labels" . | nindent 4 }}
data: {{- pick $data .Values.secret.key .Values.secret.acceptedKey | toYaml | nindent 2 }}
{{- end }}
