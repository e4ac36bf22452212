// Package migrate works out what takes over from an ingress-nginx controller, and what would change. It is pure.
package migrate

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// Input is what is stored. Its objects are only read.
type Input struct {
	Plan plan.Input
	// Routes has no targets.
	Routes ingress.Input
	// Pods need only be those that IsController picks.
	Pods []*corev1.Pod
}

// Options are what the user says, which wins over what is found.
type Options struct {
	IngressClass string
	// Arguments are the controller's, by name with no dashes.
	Arguments map[string]string
	Claim     types.NamespacedName
	Addresses []netip.Addr
	// NewAddress takes a free address in place of the controller's.
	NewAddress     bool
	TrustedProxies []netip.Prefix
	// Without names the settings that guard access, and the streams, that are given up.
	Without       []string
	ClusterDomain string
	// BerthNamespace is where an admin grants calls to the nodes.
	BerthNamespace string
}

// Verdict is how an Ingress fares.
type Verdict string

// The verdicts.
const (
	Same      Verdict = "same"
	Different Verdict = "different"
	Blocked   Verdict = "blocked"
)

// Finding is one thing to know. With the verdict Same, it changes nothing for clients.
type Finding struct {
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason"`
	Message string  `json:"message"`
}

func findingf(verdict Verdict, reason, format string, values ...any) Finding {
	return Finding{verdict, reason, fmt.Sprintf(format, values...)}
}

// Ingress is the report on one.
type Ingress struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Verdict   Verdict   `json:"verdict"`
	Findings  []Finding `json:"findings"`
}

// Totals count Ingresses.
type Totals struct {
	Same      int `json:"same"`
	Different int `json:"different"`
	Blocked   int `json:"blocked"`
}

// Manifests are what takes over.
type Manifests struct {
	// Namespace and Pool are nil unless one is lacking.
	Namespace *corev1.Namespace          `json:"namespace,omitempty"`
	Pool      *berthv1.AddressPool       `json:"pool,omitempty"`
	Class     *berthv1.LoadBalancerClass `json:"class"`
	Services  []*corev1.Service          `json:"services,omitempty"`
	Claim     *berthv1.LoadBalancerClaim `json:"claim"`
	// CallGrants are kubectl commands to run first. They let the routes call other namespaces' Services, and the nodes.
	CallGrants []string `json:"callGrants,omitempty"`
}

// Report is the whole answer.
type Report struct {
	Controller *Controller `json:"controller"`
	// Carried are the keys of the controller's ConfigMap that the claim has.
	Carried []string `json:"carried"`
	// Findings hold for the whole load balancer. One that is Blocked blocks every Ingress, unless it is of a stream.
	Findings  []Finding `json:"findings"`
	Ingresses []Ingress `json:"ingresses"`
	Totals    Totals    `json:"totals"`
	Manifests Manifests `json:"manifests"`
}

// Blocks says whether the manifests would lose a rule, a stream or a guard.
func (r Report) Blocks() bool {
	return r.Totals.Blocked > 0 || slices.ContainsFunc(r.Findings, func(each Finding) bool { return each.Verdict == Blocked })
}

// takeover is the state of one Assess.
type takeover struct {
	Report
	in      Input
	options Options
	// configMaps has the data of the controller's, by the argument that names each.
	configMaps map[string]map[string]string
	claim      *berthv1.LoadBalancerClaimSpec
	class      *berthv1.LoadBalancerClassSpec
}

func (t *takeover) tell(verdict Verdict, reason, format string, values ...any) {
	t.Findings = append(t.Findings, findingf(verdict, reason, format, values...))
}

// Assess needs the ConfigMaps that the controller names, whole. One that does not exist is left out.
func Assess(in Input, controller *Controller, configMaps []*corev1.ConfigMap, options Options) Report {
	t := &takeover{in: in, options: options, Report: Report{
		Controller: controller, Carried: []string{}, Ingresses: []Ingress{}, Findings: append([]Finding{}, controller.findings...),
	}}
	t.indexConfigMaps(configMaps)
	t.startManifests()
	t.expose()
	t.carrySettings()
	t.addListeners()
	t.addDefaults()
	t.judge(t.rehearseWithCallGrants())
	return t.Report
}
