# Written by `berth generate static-pod`. Install it as /etc/kubernetes/manifests/berth.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: berth
  namespace: kube-system
spec:
  hostNetwork: true
  dnsPolicy: Default
  restartPolicy: Always
  priorityClassName: system-node-critical
  priority: 2000001000 # with no API server, nothing looks the class up
  containers:
    - name: berth
      image: "localhost/berth:0.2.0"
      imagePullPolicy: IfNotPresent
      command:
        - /usr/bin/berth
        - run
        - "--filename=/etc/berth"
        - "--state-dir=/var/lib/berth"
        - "--key-file=/etc/berth/key"
        - "--peer=192.0.2.11"
        - "--peer=192.0.2.12"
      resources:
        requests: {cpu: 100m, memory: 64Mi}
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL], add: [NET_ADMIN, NET_BIND_SERVICE, NET_RAW]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: state, mountPath: /var/lib/berth}
        - {name: manifests-1, mountPath: /etc/berth, readOnly: true}
  volumes:
    - {name: state, hostPath: {path: /var/lib/berth, type: DirectoryOrCreate}}
    - {name: manifests-1, hostPath: {path: /etc/berth, type: Directory}}
