apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "zabra.name" . }}
  labels: {{- include "zabra.labels" . | nindent 4 }}
data:
  zoo.cfg: | {{- include "zabra.config" . | nindent 4 }}
