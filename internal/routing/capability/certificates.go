package capability

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
	"github.com/berth-lb/berth/internal/routing/match"
)

// This file is the last part of Merge. A Gateway gives certificates to each of its listeners, which the table calls
// virtual hosts. An Ingress gives them to host names. Most providers know only the second form, so this file converts.

// certificateAssignment works out which certificate each host is served with.
type certificateAssignment struct {
	table *routing.Table
	// leaves has the parsed certificates of the virtual hosts that have a wildcard host or several certificates, by
	// certificate name.
	leaves map[string]*x509.Certificate
	// ingressCertificates maps a host to the name of the certificate that an Ingress gives it.
	ingressCertificates map[string]string
	// reassigned maps a host to the name of the certificate that it gets because of a Gateway.
	// The empty host stands for every name that has no entry.
	reassigned map[string]string
}

// assignCertificateHosts fills in the Hosts of the virtual hosts' certificates. Providers other than the builtin one
// need that, because they choose a certificate by server name alone, whatever the port.
//
// If a host has different certificates on different ports, the Ingress's certificate wins, or else that of the first
// port. Each listener that loses gets a fault.
func (p Provider) assignCertificateHosts(table *routing.Table, router *match.Router) []fault.Fault {
	c := certificateAssignment{
		table:               table,
		leaves:              map[string]*x509.Certificate{},
		ingressCertificates: map[string]string{},
		reassigned:          map[string]string{},
	}
	var refusals []fault.Fault
	// usingDefault has the Ingress hosts that have no certificate of their own.
	var usingDefault []string
	for _, host := range c.collectHosts() {
		var gatewayListeners []*match.VirtualHost
		servedByIngress := false
		for _, listener := range table.Listeners {
			if listener.Protocol != routing.HTTPS {
				continue
			}
			virtualHost := router.Find(listener.Port, listener.Protocol, host)
			servedByIngress = servedByIngress || virtualHost.IsIngress()
			if virtualHost.IsGateway() && virtualHost.Protocol == routing.HTTPS && len(virtualHost.Certificates) > 0 {
				gatewayListeners = append(gatewayListeners, virtualHost)
			}
		}

		served := "" // This is the name of the certificate that the host gets, or "" while none is chosen.
		if servedByIngress {
			wildcard := routing.WildcardOver(host)
			served = cmp.Or(c.ingressCertificates[host], c.ingressCertificates[wildcard])
			switch {
			case served == "" && len(gatewayListeners) == 0 && host != "":
				usingDefault = append(usingDefault, host)
			case served != "" && c.ingressCertificates[host] == "" && c.reassigned[wildcard] != "":
				// A Gateway has taken the wildcard. This host keeps the Ingress's wildcard certificate, so it needs its own entry.
				c.reassigned[host] = served
			}
		}
		for _, virtualHost := range gatewayListeners {
			wanted := c.choose(virtualHost, host)
			if served == "" {
				served = wanted
				c.reassigned[host] = wanted
			} else if !bytes.Equal(table.Certificates[wanted].Chain, table.Certificates[served].Chain) {
				effect := cmp.Or(host, "any other name") + " is served with the certificate that it has on another port"
				refusal := p.missingFeatureFault(virtualHost.Source, effect, features.CertificatesByPort)
				refusals = append(refusals, *refusal.InPart(virtualHost.Section))
			}
		}
	}
	c.apply(usingDefault)
	return refusals
}

// collectHosts returns every host name whose certificate must be decided, and fills in c.leaves and
// c.ingressCertificates. It also clears the Hosts of the virtual hosts' certificates, which an earlier Merge may have set.
func (c certificateAssignment) collectHosts() []string {
	// The empty host stands for every name that is not listed.
	hosts := map[string]bool{"": true}
	for _, virtualHost := range c.table.VirtualHosts {
		hosts[virtualHost.Host] = true
		for _, name := range virtualHost.Certificates {
			certificate, found := c.table.Certificates[name]
			for _, earlier := range certificate.Hosts {
				hosts[earlier] = true
			}
			if found {
				certificate.Hosts = nil
				c.table.Certificates[name] = certificate
			}
			// The names inside a certificate matter if they choose among several certificates, or lie below a wildcard.
			namesMatter := len(virtualHost.Certificates) > 1 || strings.HasPrefix(virtualHost.Host, "*")
			if block, _ := pem.Decode(certificate.Chain); block != nil && namesMatter {
				if leaf, err := x509.ParseCertificate(block.Bytes); err == nil {
					c.leaves[name] = leaf
				}
			}
		}
	}
	for _, leaf := range c.leaves {
		for _, name := range leaf.DNSNames {
			if routing.IsPlain(strings.TrimPrefix(name, "*."), ".-") {
				hosts[strings.ToLower(name)] = true
			}
		}
	}
	for _, route := range c.table.Routes {
		hosts[route.Host] = true
	}
	for _, name := range slices.Sorted(maps.Keys(c.table.Certificates)) {
		for _, host := range c.table.Certificates[name].Hosts {
			hosts[host] = true
			c.ingressCertificates[host] = name
		}
	}
	// Sorting puts a wildcard before the names that it matches, which assignCertificateHosts relies on.
	return slices.Sorted(maps.Keys(hosts))
}

// choose returns the name of the first of a virtual host's certificates that is valid for a host.
// If none is valid, it returns the first.
func (c certificateAssignment) choose(virtualHost *match.VirtualHost, host string) string {
	i := slices.IndexFunc(virtualHost.Certificates, func(name string) bool {
		return c.leaves[name] != nil && c.leaves[name].VerifyHostname(host) == nil
	})
	return virtualHost.Certificates[max(i, 0)]
}

// apply writes the reassigned hosts into the table's certificates.
// usingDefault has the Ingress hosts that are served with the claim's default certificate.
func (c certificateAssignment) apply(usingDefault []string) {
	addHosts := func(name string, hosts ...string) {
		certificate := c.table.Certificates[name]
		certificate.Hosts = slices.Concat(certificate.Hosts, hosts)
		c.table.Certificates[name] = certificate
	}
	for name, certificate := range c.table.Certificates {
		if len(certificate.Hosts) > 0 {
			certificate.Hosts = slices.DeleteFunc(slices.Clone(certificate.Hosts),
				func(host string) bool { return c.reassigned[host] != "" })
			c.table.Certificates[name] = certificate
		}
	}
	for _, host := range slices.Sorted(maps.Keys(c.reassigned)) {
		if host != "" {
			addHosts(c.reassigned[host], host)
		}
	}

	// The certificate of a Gateway listener for any host becomes the default certificate.
	oldDefaults := c.table.DefaultCertificates
	newDefault := c.reassigned[""]
	if newDefault == "" || slices.Contains(oldDefaults, newDefault) {
		return
	}
	c.table.DefaultCertificates = append([]string{newDefault}, oldDefaults...)
	// The Ingress hosts that had the claim's default certificate keep it.
	if i := slices.IndexFunc(oldDefaults, func(name string) bool { return len(c.table.Certificates[name].Chain) > 0 }); i >= 0 {
		addHosts(oldDefaults[i], usingDefault...)
	}
}
