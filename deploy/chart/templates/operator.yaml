apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-operator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/component: operator
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        {{- include "berth.labels" . | nindent 8 }}
        app.kubernetes.io/component: operator
      {{- with .Values.operator.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: berth-operator
      {{- include "berth.podSettings" (list . .Values.operator) | nindent 6 }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                matchLabelKeys: [pod-template-hash]
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: berth
                    app.kubernetes.io/component: operator
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ include "berth.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/bin/berth-operator]
          args:
            - --namespace={{ .Release.Namespace }}
            - --proxy-image={{ include "berth.image" . }}
            {{- if contains "/" .Values.image.repository }}
            - --registry={{ .Values.registry }}
            {{- end }}
            - --proxy-image-pull-policy={{ .Values.image.pullPolicy }}
            {{- range .Values.imagePullSecrets }}
            - --image-pull-secret={{ .name }}
            {{- end }}
            {{- with .Values.proxy.priorityClassName }}
            - --proxy-priority-class={{ . }}
            {{- end }}
            {{- with .Values.clusterID }}
            - --cluster-id={{ . }}
            {{- end }}
            - --memory-limit=$(MEMORY_LIMIT)
            - --create-default-class={{ .Values.defaultClass.create }}
            - --gateway-aliases={{ .Values.gatewayAliases.enabled }}
            {{- with .Values.gatewayAliases.clusterDomain }}
            - --cluster-domain={{ . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.name}
            # With no limit set, this is the node's allocatable memory.
            - name: MEMORY_LIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory, divisor: "1"}
          ports:
            - {name: feed, containerPort: 9443}
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
            - {name: teams, containerPort: 8443}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- with .Values.operator.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-operator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/component: operator
---
apiVersion: v1
kind: Service
metadata:
  name: berth-feed
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
  annotations:
    # Helm must keep this Service, because proxies keep running after an uninstall and connect to its cluster IP.
    helm.sh/resource-policy: keep
spec:
  # Kubernetes marks the pods of an unreachable node as not ready, though they may still be serving.
  publishNotReadyAddresses: true
  # Before Kubernetes 1.33, the operator reads this Service's IP families to learn which families the cluster supports.
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: operator
  ports:
    - {name: feed, port: 9443, targetPort: 9443, protocol: TCP}
