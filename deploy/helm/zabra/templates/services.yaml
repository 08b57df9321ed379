apiVersion: v1
kind: Service
metadata:
  name: {{ include "zabra.name" . }}-peers
  labels: {{- include "zabra.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # No member is ready until it has found the others.
  publishNotReadyAddresses: true
  selector: {{- include "zabra.selector" . | nindent 4 }}
  ports:
    - { name: peers, port: 2888 }
    - { name: http, port: 8080 }
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "zabra.name" . }}
  labels: {{- include "zabra.labels" . | nindent 4 }}
spec:
  selector: {{- include "zabra.selector" . | nindent 4 }}
  ports:
    - { name: clients, port: 2181 }
