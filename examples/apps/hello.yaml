# A small web server for the tutorial and the guides. It answers "Hello from NAMESPACE" on port 80 of the Service hello.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: hello
          image: busybox:1.37
          command: [sh, -c, 'mkdir -p /www && echo "Hello from $NAMESPACE" >/www/index.html && exec httpd -f -p 8080 -h /www']
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - containerPort: 8080
          readinessProbe:
            tcpSocket: {port: 8080}
            periodSeconds: 1
---
apiVersion: v1
kind: Service
metadata:
  name: hello
spec:
  selector: {app: hello}
  ports:
    - {name: http, port: 80, targetPort: 8080}
