package f5

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing"
)

// This file names tenants and their items. A tenant is AS3's word for a partition of the BIG-IP, and is not a Berth
// team. Each load balancer has one tenant.

const declarePath = "/mgmt/shared/appsvcs/declare/"

// tenant is a validated AS3 tenant name and its owner. Only tenantOf may create one, because AS3 reads an empty name
// or "*" as every tenant, and a comma as a separator between tenants.
type tenant struct {
	name  string
	owner remoteapi.Owner
}

// tenantOf returns the tenant for an owner. The name has at most 112 bytes. AS3 limits a path to 195 bytes, which
// leaves 83 for the application, an item and AS3's own suffixes.
func tenantOf(owner remoteapi.Owner) (tenant, error) {
	dnsName := regexp.MustCompile(`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`)
	if len(owner.Cluster) > 32 || !dnsName.MatchString(owner.Cluster) || strings.Contains(owner.Cluster, ".") {
		return tenant{}, fault.New(remoteapi.ReasonRefused, "clusterName %.40q cannot name a BIG-IP tenant", owner.Cluster).
			WithRemedy("set it in the class to a DNS label of at most 32 bytes")
	}
	if len(owner.LoadBalancer) > 253 || !dnsName.MatchString(owner.LoadBalancer) {
		return tenant{}, fault.New(remoteapi.ReasonRefused, "load balancer %.80q cannot name a BIG-IP tenant", owner.LoadBalancer).
			WithRemedy("give it a DNS name of at most 253 bytes")
	}
	name := "berth_" + owner.Cluster + "_" + hashedName(owner.LoadBalancer, 56, owner.Cluster+"/"+owner.LoadBalancer)
	return tenant{name: name, owner: owner}, nil
}

// path returns the tenant's URL path. It refuses an empty name, which would address every tenant. All URLs that name a
// tenant must come from here.
func (t tenant) path() (string, error) {
	if t.name == "" {
		return "", fault.New(remoteapi.ReasonRefused, "a request to the BIG-IP named no tenant and was not sent").
			WithRemedy("report this as a bug in Berth")
	}
	return declarePath + t.name, nil
}

// mark returns the record that Berth stores in the tenant to show which load balancer owns it.
func (t tenant) mark() ownerMark {
	return ownerMark{Class: "Constants", Cluster: t.owner.Cluster, LoadBalancer: t.owner.LoadBalancer}
}

// itemName returns a name of at most 64 bytes for an item of the given kind.
func itemName(kind, name string) string { return kind + "_" + hashedName(name, 40, name) }

// hashedName returns the last maxLength bytes of a name, followed by an underscore and 16 digits of a hash of the
// identity argument. It keeps the end of the name because names differ most there. Characters that AS3 does not allow
// become underscores.
func hashedName(name string, maxLength int, identity string) string {
	readable := strings.Map(func(c rune) rune {
		if routing.IsPlain(string(c), ".-") {
			return c
		}
		return '_'
	}, name)
	sum := sha256.Sum256([]byte(identity))
	return readable[max(0, len(readable)-maxLength):] + "_" + hex.EncodeToString(sum[:8])
}
