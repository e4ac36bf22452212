package doctor

import (
	"testing"

	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// annotate replaces the Ingress's annotations with pairs of ingress-nginx names and values.
func (c cluster) annotate(pairs ...string) {
	c.Ingresses[0].Annotations = map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		c.Ingresses[0].Annotations[annotations.Prefix+pairs[i]] = pairs[i+1]
	}
}

func TestABackendWithItsOwnProtocolIsChecked(t *testing.T) {
	for check, cause := range map[string]func(cluster){
		NoReadyEndpoint:     func(c cluster) { c.EndpointSlices = nil },
		WrongPort:           func(c cluster) { c.setProbeOutcome(reachapi.Refused) },
		PodUnreachable:      func(c cluster) { c.setProbeOutcome(reachapi.Silent) },
		NetworkPolicyBlocks: func(c cluster) { c.addPolicy(`{metadata: {namespace: shop}, spec: {policyTypes: [Ingress]}}`) },
	} {
		t.Run(check, func(t *testing.T) {
			c := healthyCluster(t)
			c.annotate("backend-protocol", "HTTPS")
			cause(c)
			c.expect(check)
		})
	}
}

func TestAHiddenSecretIsNoFault(t *testing.T) {
	for _, pairs := range [][]string{
		{"auth-type", "basic", "auth-secret", "users"},
		{"auth-tls-secret", "shop/clients"},
		{"backend-protocol", "HTTPS", "proxy-ssl-secret", "shop/ca", "proxy-ssl-verify", "on"},
	} {
		c := healthyCluster(t)
		c.Secrets, c.SecretsHidden = nil, true
		c.annotate(pairs...)
		c.expect("")
		c.EndpointSlices = nil
		c.expect(NoReadyEndpoint)
	}
}

func TestHiddenSecretsHideNoOtherFault(t *testing.T) {
	c := healthyCluster(t)
	c.Secrets, c.SecretsHidden = nil, true
	c.annotate("auth-url", "http://auth.example.com/", "auth-proxy-set-headers", "gone")
	c.expect(RouteFault, "that ConfigMap does not exist")
}

func TestAGatewaysHiddenSecretsAreNoFault(t *testing.T) {
	c := healthyCluster(t)
	c.Ingresses, c.Secrets, c.SecretsHidden = nil, nil, true
	addYAML(t, &c.GatewayAPI.Classes, `{metadata: {name: berth}, spec: {controllerName: berth.dev/gateway}}`)
	addYAML(t, &c.GatewayAPI.Gateways, `{metadata: {name: web, namespace: shop}, spec: {gatewayClassName: berth,
  infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}},
  tls: {backend: {clientCertificateRef: {name: client}},
  frontend: {default: {validation: {caCertificateRefs: [{kind: Secret, name: ca}]}}}},
  listeners: [{name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: tls}]}}]}}`)
	addYAML(t, &c.GatewayAPI.HTTPRoutes, `{metadata: {name: store, namespace: shop},
  spec: {hostnames: [shop.test], parentRefs: [{name: web}], rules: [{backendRefs: [{name: store, port: 80}]}]}}`)
	addYAML(t, &c.GatewayAPI.Policies, `{metadata: {name: store, namespace: shop}, spec: {targetRefs: [{kind: Service, name: store}],
  validation: {hostname: store.test, caCertificateRefs: [{kind: Secret, name: ca}]}}}`)
	c.expect("")
	c.EndpointSlices = nil
	c.expect(NoReadyEndpoint)
}

func TestARouteThatAlwaysRedirectsNeedsNoEndpoint(t *testing.T) {
	c := healthyCluster(t)
	c.annotate("temporal-redirect", "https://example.com/")
	c.EndpointSlices = nil
	c.expect("")
}
