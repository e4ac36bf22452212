//go:build linux

package main

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"math/big"
	"net/netip"
	"time"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/soak/schedule"
)

// Every frontend has the same hosts. A routing table or a connection that reaches the wrong frontend therefore gets an
// answer from the wrong tenant, which the judge notices.
const (
	steadyHost, changingHost, protectedHost = "www", "changing", "guarded"
	domain                                  = ".soak.test"
	// sharedName is the name of the pool, the GatewayClass and the builtin provider's class.
	sharedName = "soak"
	// backendNode runs the backends. No node fault targets it, so a failed request is always Berth's fault.
	backendNode = "node1"
	firstSecret = "tls"
)

func tenants() []string { return []string{schedule.TenantA, schedule.TenantB} }

// edgeNodes returns the nodes that may hold addresses. Their kube-proxies use different modes.
func edgeNodes() []string { return []string{"node2", "node3"} }

// poolAddresses returns the pool's addresses. There are few, so that they are soon reused. For the same reason the pool
// does not reserve a released address for its last namespace.
func poolAddresses() []netip.Addr {
	addresses := []netip.Addr{netip.MustParseAddr("fd18::70")}
	for last := range byte(8) {
		addresses = append(addresses, netip.AddrFrom4([4]byte{198, 18, 0, 70 + last}))
	}
	return addresses
}

func poolManifest(shape string) string {
	ranges := "198.18.0.70-198.18.0.77"
	if shape == schedule.Split {
		ranges = "198.18.0.74-198.18.0.77, 198.18.0.70-198.18.0.73"
	}
	return fmt.Sprintf(`{apiVersion: berth.dev/v1, kind: AddressPool, metadata: {name: %s}, spec: {
		addresses: [%s, "fd18::70"], autoAssign: false, keepReleasedFor: 0s, addressesPerNamespace: 9,
		nodeSelector: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s, %s]}]}}}`,
		sharedName, ranges, edgeNodes()[0], edgeNodes()[1])
}

// classOf names the class of a frontend's provider.
func classOf(provider string) string {
	if provider == "" {
		return sharedName
	}
	return sharedName + "-" + provider
}

func classManifests() []string {
	class := func(provider string) string {
		return fmt.Sprintf(`{apiVersion: berth.dev/v1, kind: LoadBalancerClass, metadata: {name: %s}, spec: {
			provider: %s, defaults: {poolName: %s}}}`, classOf(provider), cmp.Or(provider, "builtin"), sharedName)
	}
	return []string{
		class(""), class(schedule.Nginx), class(schedule.Traefik),
		fmt.Sprintf(`{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: %[1]s}, spec: {
			controllerName: %[2]s, parametersRef: {group: berth.dev, kind: LoadBalancerClass, name: %[1]s}}}`,
			sharedName, berthv1.GatewayController),
	}
}

func namespaceManifest(tenant string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s}}`, tenant)
}

// appManifest returns the steady host's Service, which selects one pod. The soak changes endpoints by changing the
// selector while both pods keep running, because test/echo has no graceful stop.
func appManifest(tenant, pod string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {namespace: %s, name: app}, spec: {
		selector: {app: %s}, ports: [{name: http, port: 80, targetPort: 8080}]}}`, tenant, pod)
}

// portsManifest returns the changing host's Service. The port that answers shows which version of the route is in
// effect.
func portsManifest(tenant string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {namespace: %s, name: ports}, spec: {
		selector: {app: %s}, ports: [{name: a, port: 8081}, {name: b, port: 8082}, {name: c, port: 8083}]}}`, tenant, schedule.Blue)
}

// ownerManifest returns the frontend's claim or Gateway.
func ownerManifest(frontend schedule.Frontend, drainTimeout, secret string) string {
	if frontend.Gateway {
		return fmt.Sprintf(`{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {namespace: %s, name: %s}, spec: {
			gatewayClassName: %s, listeners: [
				{name: http, protocol: HTTP, port: 80},
				{name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: %s}]}}]}}`, frontend.Tenant, frontend.Name, sharedName, secret)
	}
	families := "IPv4"
	if frontend.DualStack {
		families += ", IPv6"
	}
	return fmt.Sprintf(`{apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: {namespace: %s, name: %s}, spec: {
		className: %s, ipFamilies: [%s], drainTimeout: %q}}`, frontend.Tenant, frontend.Name, classOf(frontend.Provider), families, drainTimeout)
}

func routeManifest(frontend schedule.Frontend, host, service string, port int) string {
	if frontend.Gateway {
		return fmt.Sprintf(`{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {namespace: %s, name: %[2]s-%[3]s}, spec: {
			parentRefs: [{name: %[2]s}], hostnames: [%[3]s%[4]s], rules: [{backendRefs: [{name: %[5]q, port: %[6]d}]}]}}`,
			frontend.Tenant, frontend.Name, host, domain, service, port)
	}
	return ingress{
		frontend:  frontend,
		namespace: frontend.Tenant,
		name:      frontend.Name + "-" + host,
		host:      host,
		pathType:  "Prefix",
		service:   service,
		port:      port,
	}.manifest()
}

func steadyManifest(frontend schedule.Frontend, secret string) string {
	if frontend.Gateway {
		return routeManifest(frontend, steadyHost, "app", 80)
	}
	return ingress{
		frontend:  frontend,
		namespace: frontend.Tenant,
		name:      frontend.Name + "-" + steadyHost,
		host:      steadyHost,
		pathType:  "Prefix",
		service:   "app",
		port:      80,
		secret:    secret,
	}.manifest()
}

// badRuleManifest returns an Ingress with an invalid access rule. No request may reach its backend.
func badRuleManifest(frontend schedule.Frontend) string {
	return ingress{
		frontend:    frontend,
		namespace:   frontend.Tenant,
		name:        frontend.Name + "-" + protectedHost,
		host:        protectedHost,
		pathType:    "Prefix",
		service:     "app",
		port:        80,
		annotations: "berth.dev/source-ranges: the-office",
	}.manifest()
}

// intruderManifests returns two objects of the other tenant: a claim for the frontend's address, and an Ingress for the
// frontend's host. If Berth accepted the Ingress, its exact path would win over the frontend's prefix.
func intruderManifests(frontend schedule.Frontend, address netip.Addr) []string {
	other := schedule.TenantA
	if frontend.Tenant == other {
		other = schedule.TenantB
	}
	name := "intruder-" + frontend.Name
	return []string{
		fmt.Sprintf(`{apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: {namespace: %s, name: %s}, spec: {
			className: %s, addresses: [%q]}}`, other, name, sharedName, address),
		ingress{
			frontend:  frontend,
			namespace: other,
			name:      name,
			host:      steadyHost,
			pathType:  "Exact",
			service:   "app",
			port:      80,
			secret:    firstSecret,
		}.manifest(),
	}
}

type ingress struct {
	frontend                                                      schedule.Frontend
	namespace, name, annotations, host, pathType, service, secret string
	port                                                          int
}

func (i ingress) manifest() string {
	var tls string
	if i.secret != "" {
		tls = "{hosts: [" + i.host + domain + "], secretName: " + i.secret + "}"
	}
	return fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {namespace: %s, name: %s, annotations: {%s}}, spec: {
		ingressClassName: %s.%s, tls: [%s],
		rules: [{host: %s, http: {paths: [{path: /, pathType: %s, backend: {service: {name: %q, port: {number: %d}}}}]}}]}}`,
		i.namespace, i.name, i.annotations, i.frontend.Tenant, i.frontend.Name, tls, i.host+domain, i.pathType, i.service, i.port)
}

// secretManifest returns a TLS Secret with a new certificate, whose common name is the tenant.
func secretManifest(tenant, name, serial string) (string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", err
	}
	number, ok := new(big.Int).SetString(serial, 10)
	if !ok {
		return "", fmt.Errorf("the serial number %q is no number", serial)
	}
	template := &x509.Certificate{
		SerialNumber: number, Subject: pkix.Name{CommonName: tenant}, DNSNames: []string{steadyHost + domain},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return "", err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	encode := func(kind string, der []byte) string {
		return base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {namespace: %s, name: %s}, type: kubernetes.io/tls,
		data: {tls.crt: %q, tls.key: %q}}`,
		tenant, name, encode("CERTIFICATE", certificate), encode("PRIVATE KEY", keyDER)), err
}
