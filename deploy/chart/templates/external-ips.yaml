{{- if .Values.externalIPs.restrict }}
# kube-proxy sends an external IP's traffic to the Service that lists it, whoever the address belongs to.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-external-ips
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # The API server's defaults are spelt out, since it compares this field as a whole when it is applied again.
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [services]
        operations: [CREATE, UPDATE]
        scope: Namespaced
  matchConditions:
    - name: has-external-ips
      expression: has(object.spec.externalIPs)
  variables:
    - name: before
      expression: "oldObject != null && has(oldObject.spec.externalIPs) ? oldObject.spec.externalIPs : []"
    - name: added
      expression: object.spec.externalIPs.filter(address, !(address in variables.before))
  validations:
    - expression: >-
        size(variables.added) == 0 ||
        authorizer.group('berth.dev').resource('externalips').namespace(request.namespace).check('use').allowed()
      reason: Forbidden
      messageExpression: >-
        'spec.externalIPs adds ' + variables.added[0] + ', and an external IP can take the traffic of another team; ' +
        'use a Service of type LoadBalancer, or ask an admin to bind the ClusterRole berth-external-ips in namespace ' + request.namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-external-ips
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  policyName: berth-external-ips
  validationActions: [Deny]
---
# Whoever is bound to this role may add external IPs. No such resource exists: only the policy asks about it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-external-ips
  labels:
    {{- include "berth.labels" . | nindent 4 }}
rules:
  - apiGroups: [berth.dev]
    resources: [externalips]
    verbs: [use]
{{- end }}
