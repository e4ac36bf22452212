{{- if .Values.externalIPs.restrict }}
# This policy restricts who may add an external IP to a Service. Without it, a team could take another team's traffic,
# because kube-proxy sends an external IP's traffic to any Service that lists it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-external-ips
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # These three fields repeat the API server's defaults. The API server compares matchConstraints as a whole,
    # so without them a second apply would count as a change.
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
# A user who is bound to this role may add external IPs. The resource externalips does not exist.
# It is only a name that the policy above checks permission for.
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
