{{- if lt (int .Values.replicas) (int .Values.voters) }}
{{- fail "replicas must be at least voters; to shrink below that, lower voters in one upgrade and replicas in the next" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "zabra.name" . }}
  labels: {{- include "zabra.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "zabra.name" . }}-peers
  # The first member cannot become ready without the others.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "zabra.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "zabra.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "zabra.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "zabra.selector" $ | nindent 14 }}
        {{- end }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      containers:
        - name: zabra
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /conf/zoo.cfg]
          env:
            # For `kubectl exec POD -- zabra ...`.
            - { name: ZABRA_SECRET_FILE, value: "/secret/{{ .Values.secret.key }}" }
          ports:
            - { name: clients, containerPort: 2181 }
            - { name: peers, containerPort: 2888 }
            - { name: http, containerPort: 8080 }
          # A member opens its ports only after it has loaded its tree.
          startupProbe:
            httpGet: { path: /livez, port: http }
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /livez, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: config, mountPath: /conf, readOnly: true }
            - { name: secret, mountPath: /secret, readOnly: true }
      volumes:
        - name: config
          configMap:
            name: {{ include "zabra.name" . }}
        - name: secret
          secret:
            secretName: {{ .Values.secret.existing | default (include "zabra.name" .) }}
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size | quote }}
