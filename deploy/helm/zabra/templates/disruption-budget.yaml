apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "zabra.name" . }}
  labels: {{- include "zabra.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "zabra.selector" . | nindent 6 }}
