package ingress

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
)

// GatewayHosts is what the Gateways that share a claim's address ask of its hosts.
type GatewayHosts struct {
	Uses []hosts.Use
	// Certificates are the listeners' Secrets.
	Certificates []CertificateUse
}

// CertificateUse is an object's use of a TLS Secret. Where the provider picks a certificate by
// the names in it, that is a use of each of those names. Use has no host.
type CertificateUse struct {
	hosts.Use
	Secret types.NamespacedName
}

// hostUses is what one Ingress asks of a shared claim's hosts.
type hostUses struct {
	routed       []hosts.Use
	certificates []CertificateUse
	// fingerprint is equal for two versions of an Ingress that ask for the same.
	fingerprint string
}

// ownership is the state of the rule on hosts for one table.
type ownership struct {
	// owners is nil while the claim is not shared.
	owners *hosts.Owners
	// changes has the members that have come and gone since the last decision, by fingerprint.
	changes map[string]usesChange
	// limited says that the set of members past a limit has changed since then.
	limited bool
	// These are the other inputs of the last decision.
	target   Target
	gateways *GatewayHosts
	recorded hosts.Hosts
}

func usesOf(ingress *networkingv1.Ingress, settings *annotations.Settings, target Target) hostUses {
	sharedWith, _ := hosts.SharedWith(ingress.Annotations) // readOptions reports the error.
	use := hosts.Use{Key: hosts.Key{Namespace: ingress.Namespace}, Object: sourceOf(ingress), Created: ingress.CreationTimestamp.Time, SharedWith: sharedWith}
	var uses hostUses
	routed := routedHosts(ingress, settings)
	for _, host := range routed {
		if host != hosts.Any || ingress.Namespace == target.Claim.Namespace {
			use.Host = host
			uses.routed = append(uses.routed, use)
		}
	}
	var secrets []string
	for _, entry := range ingress.Spec.TLS {
		if entry.SecretName != "" {
			secrets = append(secrets, entry.SecretName)
			uses.certificates = append(uses.certificates, CertificateUse{use, types.NamespacedName{Namespace: ingress.Namespace, Name: entry.SecretName}})
		}
	}
	uses.fingerprint = fmt.Sprint(use.Object, " ", use.Created.UnixNano(), sharedWith, routed, secrets)
	return uses
}

// routedHosts are the hosts whose requests an Ingress asks for, sorted.
func routedHosts(ingress *networkingv1.Ingress, settings *annotations.Settings) []string {
	routed := appendHosts(nil, settings.Aliases...)
	for _, rule := range rulesOf(ingress) {
		switch {
		case ingress.Spec.DefaultBackend == nil && len(pathsOf(rule)) == 0:
		case rule.Host == "":
			routed = append(routed, hosts.Any)
		case settings.FromWWW:
			routed = appendHosts(routed, rule.Host, otherOfWWW(strings.ToLower(rule.Host)))
		default:
			routed = appendHosts(routed, rule.Host)
		}
	}
	slices.Sort(routed)
	return slices.Compact(routed)
}

// usesChange counts the members with one fingerprint that have come (1) and gone (-1).
type usesChange struct {
	count  int
	routed []hosts.Use
}

// note counts a member that has come (1) or gone (-1).
func (o *ownership) note(uses hostUses, sign int) {
	if o.changes == nil {
		o.changes = map[string]usesChange{}
	}
	count := o.changes[uses.fingerprint].count + sign
	if count == 0 {
		delete(o.changes, uses.fingerprint)
	} else {
		o.changes[uses.fingerprint] = usesChange{count, uses.routed}
	}
}

// changedHosts are the hosts of the members that have come or gone, and those that the new record has otherwise.
func (o *ownership) changedHosts(recorded hosts.Hosts) map[string]bool {
	changed := map[string]bool{}
	for _, change := range o.changes {
		for _, use := range change.routed {
			changed[use.Host] = true
		}
	}
	if !reflect.DeepEqual(o.recorded, recorded) { // For the same map, this takes no time.
		for _, host := range o.recorded.Differences(recorded) {
			changed[host] = true
		}
	}
	return changed
}

// decideOwners decides who owns a table's hosts if anything has changed that bears on it, and outdates the groups whose answer changes.
func (t *Translator) decideOwners(each *table, secretsChanged bool) {
	claim, last := each.target.Claim, each.ownership
	next := ownership{owners: last.owners, target: each.target, gateways: t.last.GatewayHosts[claim], recorded: t.last.HostRecord[claim.String()]}
	changed := last.changedHosts(next.recorded)
	// Any member's certificate can name any host.
	certificatesChanged := next.target.Provider.PicksCertificatesByName && (secretsChanged || len(last.changes)+len(changed) > 0)
	affected := each.members
	switch {
	case next.target.Namespaces == nil && next.gateways == nil:
		next.owners = nil
	case last.owners == nil, last.limited, certificatesChanged, !allStandAlone(last.owners, changed),
		!reflect.DeepEqual(last.target, next.target), !reflect.DeepEqual(last.gateways, next.gateways):
		uses := t.usesOfMembers(each.target, affected, next.gateways)
		next.owners = hosts.Decide(hosts.Input{Namespace: claim.Namespace, Grants: next.target.HostGrants, Uses: uses, Recorded: next.recorded})
	case len(changed) > 0:
		affected = each.membersNear(changed)
		uses := slices.DeleteFunc(t.usesOfMembers(each.target, affected, next.gateways), func(use hosts.Use) bool { return !changed[use.Host] })
		next.owners = last.owners.Revise(changed, uses, next.recorded)
	}
	each.ownership = next
	if next.owners != last.owners {
		t.outdateByRights(each, affected, last.owners)
	}
}

func allStandAlone(owners *hosts.Owners, changed map[string]bool) bool {
	for host := range changed {
		if !owners.StandsAlone(host) {
			return false
		}
	}
	return true
}

// membersNear are the members that name one of the hosts, a wildcard over one, or any host.
// It includes all that are past a limit, since those are not listed by host.
func (t *table) membersNear(changed map[string]bool) map[*member]bool {
	names := maps.Clone(changed)
	names[""] = true
	for host := range changed {
		for _, wildcard := range hosts.WildcardsOver(host) {
			names[wildcard] = true
		}
	}
	members := map[*member]bool{}
	for m := range t.excess {
		members[m] = true
	}
	for name := range names {
		for _, m := range t.byHost[name] {
			members[m] = true
		}
	}
	return members
}

// outdateByRights outdates the groups of the members whose rights differ from those that the earlier owners gave them.
func (t *Translator) outdateByRights(each *table, members map[*member]bool, earlier *hosts.Owners) {
	secretDiffers := map[types.NamespacedName]bool{}
	for m := range members {
		if m.ingress == nil || m.group == nil {
			continue
		}
		namespace := m.ingress.Namespace
		differs := func(host string) bool {
			return rightsTo(earlier, namespace, host) != rightsTo(each.ownership.owners, namespace, host)
		}
		outdated := slices.ContainsFunc(m.hosts, differs)
		for _, certificate := range m.uses.certificates {
			if _, known := secretDiffers[certificate.Secret]; !known {
				secretDiffers[certificate.Secret] = slices.ContainsFunc(t.namesUsed(each.target, certificate), differs)
			}
			outdated = outdated || secretDiffers[certificate.Secret]
		}
		if outdated {
			each.outdated[m.group] = true
		}
	}
}

// mostUnpricedUses bounds, for each namespace, the uses that the limits on routes do not: the hosts of Ingresses that are
// left out, and the names in certificates. A use past it reserves nothing, and still cannot take another namespace's host.
const mostUnpricedUses = 20_000

// usesOfMembers lists the uses of some members, and those of the claim and its Gateways.
func (t *Translator) usesOfMembers(target Target, members map[*member]bool, gateways *GatewayHosts) []hosts.Use {
	uses := make([]hosts.Use, 0, len(members))
	var leftOut []*member
	var certificates []CertificateUse
	for m := range members {
		switch {
		case m.ingress == nil:
		case m.refusal.Refuses():
			leftOut = append(leftOut, m)
		default:
			uses = append(uses, m.uses.routed...)
		}
		if target.Provider.PicksCertificatesByName {
			certificates = append(certificates, m.uses.certificates...)
		}
	}
	if gateways != nil {
		uses = append(uses, gateways.Uses...)
		certificates = append(certificates, gateways.Certificates...)
	}
	if gateways != nil && target.Namespaces != nil {
		// A team's route with no hostname would get the requests of every host that is being held or is refused.
		unknown := hosts.Key{Namespace: target.Claim.Namespace, Host: hosts.Any}
		uses = append(uses, hosts.Use{Key: unknown, Object: objectref.To(objectref.Claim, target.Claim)})
	}
	if target.DefaultCertificateSecret != "" {
		// With no creation time, it is older than any Ingress.
		oldest := hosts.Use{Key: hosts.Key{Namespace: target.Claim.Namespace}, Object: objectref.To(objectref.Claim, target.Claim)}
		secret := types.NamespacedName{Namespace: target.Claim.Namespace, Name: target.DefaultCertificateSecret}
		certificates = append(certificates, CertificateUse{oldest, secret})
	}

	unpriced := map[string]int{}
	// take returns how many of a namespace's next uses are within the bound.
	take := func(namespace string, count int) int {
		taken := min(count, mostUnpricedUses-unpriced[namespace])
		unpriced[namespace] += taken
		return taken
	}
	slices.SortFunc(certificates, func(x, y CertificateUse) int {
		return cmp.Or(x.Created.Compare(y.Created), objectref.Compare(x.Object, y.Object), compareNames(x.Secret, y.Secret))
	})
	for _, certificate := range certificates {
		names := t.namesUsed(target, certificate)
		for _, name := range names[:take(certificate.Namespace, len(names))] {
			certificate.Host, certificate.InCertificate = name, true
			uses = append(uses, certificate.Use)
		}
	}
	slices.SortFunc(leftOut, func(x, y *member) int { return compareAge(x.ingress, y.ingress) })
	for _, m := range leftOut {
		uses = append(uses, m.uses.routed[:take(m.ingress.Namespace, len(m.uses.routed))]...)
	}
	return uses
}

// namesUsed are the hosts that a certificate takes, with a provider that picks certificates by their names.
// The claim's namespace may hold a certificate for every team, so only its wildcards count. They reserve no name, and keep out a team's own.
func (t *Translator) namesUsed(target Target, certificate CertificateUse) []string {
	if !target.Provider.PicksCertificatesByName {
		return nil
	}
	t.resolver.record(nil)
	names := t.resolver.secrets.pair(certificate.Secret).names.hosts
	if certificate.Namespace == target.Claim.Namespace {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, "*.") })
	}
	return names
}

// hostRights is all that the builder learns from the rule on hosts.
type hostRights struct {
	allowed bool
	// held says that the namespace owns the host, or has an admin's grant for it.
	held           bool
	takenByGateway bool
}

func rightsTo(owners *hosts.Owners, namespace, host string) hostRights {
	if host == "" {
		// ruleHost keeps rules with no host for the claim's namespace.
		return hostRights{allowed: true, takenByGateway: owners.TakenByGateway(namespace, hosts.Any)}
	}
	return hostRights{
		allowed:        owners.Allows(hosts.Key{Namespace: namespace, Host: host}),
		held:           owners.Holds(namespace, host),
		takenByGateway: owners.TakenByGateway(namespace, host),
	}
}

// checkOwner refuses a host that belongs to another namespace.
func (b *builder) checkOwner(ingress *networkingv1.Ingress, host string) *fault.Fault {
	if rightsTo(b.owners, ingress.Namespace, host).allowed {
		return nil
	}
	return hosts.NotGranted(hosts.Key{Namespace: ingress.Namespace, Host: host}).Closing()
}

// reportTakenHost tells an author that the host, which it shares by a grant, has moved to a Gateway.
func (b *builder) reportTakenHost(ingress *networkingv1.Ingress, host string) {
	if rightsTo(b.owners, ingress.Namespace, host).takenByGateway {
		b.report(ingress, fault.New(ReasonHostConflict, "another namespace routes %s on a Gateway, which gets all of the host's requests on its ports",
			describeHost(host)).WithRemedy("move these paths to an HTTPRoute on that Gateway, or have the other namespace's grant withdrawn").Closing())
	}
}

// CheckCertificate refuses a TLS Secret that the target's provider could serve for another namespace's host.
func (r *Resolver) CheckCertificate(target Target, owners *hosts.Owners, user hosts.Key, secret types.NamespacedName) *fault.Fault {
	if owners == nil || !target.Provider.PicksCertificatesByName || user.Namespace == target.Claim.Namespace {
		return nil
	}
	names := r.secrets.pair(secret).names
	if names.err != nil { // No grant would mend it.
		return fault.New(ReasonInvalidCertificate, "TLS Secret %.253q is not served on a shared claim of provider %s: %w",
			secret.Name, target.Provider.Name, names.err)
	}
	for _, name := range names.hosts {
		user.Host = name
		if !owners.Allows(user) {
			return fault.New(ReasonHostNotGranted, "TLS Secret %.253q is not served, since provider %s would serve it for every name in its "+
				"certificate: %s", secret.Name, target.Provider.Name, hosts.NotGranted(user))
		}
	}
	return nil
}

// checkCertificate is CheckCertificate for an Ingress's Secret. It checks each Secret once, however many hosts list it.
func (b *builder) checkCertificate(secret types.NamespacedName) *fault.Fault {
	refusal, known := b.checkedSecrets[secret]
	if !known {
		refusal = b.CheckCertificate(b.target, b.owners, hosts.Key{Namespace: secret.Namespace}, secret)
		b.checkedSecrets[secret] = refusal
	}
	return refusal
}

// KeepsLastGood says whether proxies may keep the last good pair of a namespace's broken Secret.
// They may not where the names in that pair, which are no longer known, could be another namespace's hosts.
func KeepsLastGood(target Target, owners *hosts.Owners, namespace string) bool {
	return owners == nil || !target.Provider.PicksCertificatesByName || namespace == target.Claim.Namespace
}

// sourceFor names an Ingress only to its own namespace.
func sourceFor(reader, namespace string, source objectref.Ref) string {
	if reader != namespace {
		return "Ingress of another namespace"
	}
	return source.String()
}

func describeHost(host string) string {
	if host == "" {
		return "any host"
	}
	return "host " + host
}
