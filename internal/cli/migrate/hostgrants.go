package migrate

import (
	"slices"

	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// grantSharedHosts writes a grant for each host that several namespaces route today, and translates the Ingresses with those grants.
// The controller merges such routes, and Berth would otherwise serve only the first namespace's.
func (t *takeover) grantSharedHosts(in ingress.Input) ingress.Result {
	claim := nameOf(t.Manifests.Claim)
	at := slices.IndexFunc(in.Targets, func(target ingress.Target) bool { return target.Claim == claim })
	var granted []hosts.Key
	for {
		result := ingress.Translate(in)
		// A granted wildcard can shut out a newer host under it, so one round may not be enough.
		refused := slices.DeleteFunc(result.HostOwners[claim].Refused(), func(key hosts.Key) bool { return slices.Contains(granted, key) })
		if len(refused) == 0 {
			if len(granted) > 0 {
				t.tell(Same, "SharedHosts", "several namespaces route the same hosts, so the class has %d hostGrants; "+
					"remove any that gives a team a host that it should not have", len(t.class.HostGrants))
			}
			return result
		}
		for _, key := range refused {
			granted = append(granted, key)
			// The owner is listed too, so that the grant still holds after a restore, in which another namespace may come first.
			if owner, owned := result.HostOwners[claim].Owner(key.Host); owned {
				granted = append(granted, hosts.Key{Namespace: owner, Host: key.Host})
			}
		}
		t.class.HostGrants = hosts.Grants(granted)
		in.Targets = slices.Clone(in.Targets)
		in.Targets[at].HostGrants = t.class.HostGrants
	}
}
