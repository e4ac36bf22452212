package manifest

import (
	"regexp"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

func (d *decoder) hostGrants(grants []berthv1.HostGrant) {
	const label = `[a-z0-9]([-a-z0-9]*[a-z0-9])?`
	isHost := regexp.MustCompile(`^(\*|(\*\.)?` + label + `(\.` + label + `)*)$`).MatchString
	d.count("spec.hostGrants", len(grants), 0, 1024)
	for i, grant := range grants {
		path := index("spec.hostGrants", i)
		if len(grant.Host) > 253 || !isHost(grant.Host) {
			d.refuseValue(path+".host", grant.Host, "not a host; write one such as shop.example.com or *.example.com, in lower case")
		}
		if len(grant.Namespaces) == 0 {
			d.fail(path+".namespaces", "this grants nothing; list namespaces, such as [blog, docs]")
		}
		d.count(path+".namespaces", len(grant.Namespaces), 0, 1024)
		distinct(d, path+".namespaces", grant.Namespaces)
		for j, namespace := range grant.Namespaces {
			d.length(index(path+".namespaces", j), namespace, 0, 63)
		}
	}
}
