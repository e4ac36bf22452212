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

const declarePath = "/mgmt/shared/appsvcs/declare/"

// tenant is a checked name, which only tenantOf makes. To AS3 an empty
// name or a star means every tenant, and a comma separates several.
type tenant struct {
	name  string
	owner remoteapi.Owner
}

// tenantOf gives at most 112 bytes, which leaves 83 of AS3's 195 for the application, an item and AS3's own suffixes.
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
	return tenant{"berth_" + owner.Cluster + "_" + shorten(owner.LoadBalancer, 56, owner.Cluster+"/"+owner.LoadBalancer), owner}, nil
}

// path is the only source of a URL that names a tenant.
func (t tenant) path() (string, error) {
	if t.name == "" {
		return "", fault.New(remoteapi.ReasonRefused, "a request to the BIG-IP named no tenant and was not sent").WithRemedy("report this as a bug in Berth")
	}
	return declarePath + t.name, nil
}

func (t tenant) mark() mark {
	return mark{Class: "Constants", Cluster: t.owner.Cluster, LoadBalancer: t.owner.LoadBalancer}
}

// itemName is at most 64 bytes.
func itemName(kind, name string) string { return kind + "_" + shorten(name, 40, name) }

// shorten keeps the end of a name, where names differ most, and adds 17 bytes that tell identities apart.
func shorten(name string, room int, identity string) string {
	readable := strings.Map(func(c rune) rune {
		if routing.IsPlain(string(c), ".-") {
			return c
		}
		return '_'
	}, name)
	sum := sha256.Sum256([]byte(identity))
	return readable[max(0, len(readable)-room):] + "_" + hex.EncodeToString(sum[:8])
}
