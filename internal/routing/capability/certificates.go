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

// pairs is who shows which certificate. A host is a key of the maps, and the empty one stands for every other.
type pairs struct {
	table  *routing.Table
	leaves map[string]*x509.Certificate
	// held is by the Ingresses' choice, and taken by the virtual hosts'.
	held, taken map[string]string
}

// lowerCertificates gives those of virtual hosts the names that they are served for, since an engine chooses by server name alone.
// Where ports disagree an Ingress's stays, or else that of the first port.
func (p Provider) lowerCertificates(table *routing.Table, router *match.Router) []fault.Fault {
	c := pairs{table: table, leaves: map[string]*x509.Certificate{}, held: map[string]string{}, taken: map[string]string{}}
	hosts := c.hosts()
	var refusals []fault.Fault
	var uncertified []string
	for _, host := range hosts {
		var claimants []*match.VirtualHost
		plain := false
		for _, listener := range table.Listeners {
			if listener.Protocol != routing.HTTPS {
				continue
			}
			virtual := router.Find(listener.Port, listener.Protocol, host)
			plain = plain || virtual.IsIngress()
			if virtual.IsGateway() && virtual.Protocol == routing.HTTPS && len(virtual.Certificates) > 0 {
				claimants = append(claimants, virtual)
			}
		}
		shown := ""
		if plain {
			wildcard := routing.WildcardOver(host)
			if shown = cmp.Or(c.held[host], c.held[wildcard]); shown == "" && len(claimants) == 0 && host != "" {
				uncertified = append(uncertified, host)
			} else if c.held[host] == "" && c.taken[wildcard] != "" && shown != "" {
				c.taken[host] = shown // It keeps the Ingress's wildcard, whose other names a Gateway has taken.
			}
		}
		for _, virtual := range claimants {
			if own := c.choose(virtual, host); shown == "" {
				shown, c.taken[host] = own, own
			} else if !bytes.Equal(table.Certificates[own].Chain, table.Certificates[shown].Chain) {
				effect := cmp.Or(host, "any other name") + " is served with the certificate that it has on another port"
				refusals = append(refusals, *p.lacking(virtual.Source, effect, features.CertificatesByPort).In(virtual.Section))
			}
		}
	}
	c.assign(uncertified)
	return refusals
}

// hosts lists every name that could make a difference. It takes back what an earlier Merge has assigned.
func (c pairs) hosts() []string {
	hosts := map[string]bool{"": true}
	for _, host := range c.table.VirtualHosts {
		hosts[host.Host] = true
		for _, name := range host.Certificates {
			pair, found := c.table.Certificates[name]
			for _, earlier := range pair.Hosts {
				hosts[earlier] = true
			}
			if pair.Hosts = nil; found {
				c.table.Certificates[name] = pair
			}
			if block, _ := pem.Decode(pair.Chain); block != nil && (len(host.Certificates) > 1 || strings.HasPrefix(host.Host, "*")) {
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
			hosts[host], c.held[host] = true, name
		}
	}
	return slices.Sorted(maps.Keys(hosts)) // A wildcard comes before the names below it.
}

// choose gives the first of a virtual host's certificates that names a host, or else its first.
func (c pairs) choose(virtual *match.VirtualHost, host string) string {
	i := slices.IndexFunc(virtual.Certificates, func(name string) bool {
		return c.leaves[name] != nil && c.leaves[name].VerifyHostname(host) == nil
	})
	return virtual.Certificates[max(i, 0)]
}

func (c pairs) assign(uncertified []string) {
	give := func(name string, hosts ...string) {
		pair := c.table.Certificates[name]
		pair.Hosts = slices.Concat(pair.Hosts, hosts)
		c.table.Certificates[name] = pair
	}
	for name, pair := range c.table.Certificates {
		if len(pair.Hosts) > 0 {
			pair.Hosts = slices.DeleteFunc(slices.Clone(pair.Hosts), func(host string) bool { return c.taken[host] != "" })
			c.table.Certificates[name] = pair
		}
	}
	for _, host := range slices.Sorted(maps.Keys(c.taken)) {
		if host != "" {
			give(c.taken[host], host)
		}
	}
	defaults, first := c.table.DefaultCertificates, c.taken[""]
	if first == "" || slices.Contains(defaults, first) {
		return
	}
	c.table.DefaultCertificates = append([]string{first}, defaults...)
	// The Ingresses' hosts that had the claim's default certificate keep it.
	if i := slices.IndexFunc(defaults, func(name string) bool { return len(c.table.Certificates[name].Chain) > 0 }); i >= 0 {
		give(defaults[i], uncertified...)
	}
}
