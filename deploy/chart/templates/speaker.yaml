# This account has no rights. Its token only identifies a speaker to the operator.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-speaker
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    app.kubernetes.io/component: speaker
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: berth-speaker
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    app.kubernetes.io/component: speaker
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/component: speaker
  # The new speaker starts before the old one stops. A restart takes longer than three heartbeats, and would cause a failover.
  # For the same reason the container declares no port, which the scheduler would see as a clash between the two pods.
  # All nodes are updated at once, because an upgrade of the proxies waits for the speakers.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  template:
    metadata:
      labels:
        {{- include "berth.labels" . | nindent 8 }}
        app.kubernetes.io/component: speaker
      {{- with .Values.speaker.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: berth-speaker
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostNetwork: true
      {{- include "berth.podSettings" (list . .Values.speaker) | nindent 6 }}
      securityContext:
        # The speaker runs as root, because Kubernetes gives added capabilities only to root.
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: speaker
          image: {{ include "berth.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/bin/berth-speaker]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
          # There is no liveness probe. If one failed under load, the speaker would restart and its addresses would move.
          startupProbe:
            exec:
              command: [/usr/bin/berth-speaker, --probe]
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 1000000
          {{- with .Values.speaker.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [{{ if not .Values.speaker.dropNetAdmin }}NET_ADMIN, {{ end }}NET_RAW]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: feed, mountPath: /var/run/berth/feed, readOnly: true}
            - {name: state, mountPath: /var/run/berth/state}
      volumes:
        - name: feed
          projected:
            sources:
              - configMap: {name: berth-feed}
              - serviceAccountToken: {audience: berth-feed, path: token, expirationSeconds: 3600}
        - name: state
          emptyDir: {medium: Memory}
