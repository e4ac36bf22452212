// Package migrate works out the manifests with which Berth replaces an ingress-nginx controller, and what would
// change for each Ingress. It does no I/O. The command `berth migrate` calls Find and then Assess.
//
// Start with Assess in migrate.go, which lists the steps. The other files hold these parts:
//   - find.go and controller.go find the controller and read its arguments.
//   - manifests.go, expose.go, settings.go, listeners.go and backends.go build the manifests.
//   - simulate.go and grants.go run the operator's own code on the manifests, and add the grants that they need.
//   - outcomes.go and differences.go decide the outcome of each Ingress.
//
// Terms:
//   - The controller is the ingress-nginx controller, and the takeover is its replacement by one claim.
//   - The settings are the keys of the controller's main ConfigMap. A setting is carried over if the claim gets its
//     equivalent.
//   - A stream is one entry of the controller's ConfigMap of TCP or UDP ports.
//   - A finding is one fact about the migration. Its outcome says what clients would see: the same, something different,
//     or something that blocks the migration.
//   - The simulation runs the operator's plan and translator in memory. The translator turns Ingresses into a route
//     table.
package migrate

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// Input holds the objects of the cluster or the files. The package does not change them.
type Input struct {
	Plan plan.Input
	// Routes is the input of the Ingress translator. The simulation fills in its Targets.
	Routes ingress.Input
	// Pods may be limited to the pods for which IsController is true.
	Pods []*corev1.Pod
}

// Options are the user's choices. They override what is found in the cluster.
type Options struct {
	IngressClass string
	// Arguments override the controller's arguments. The keys have no leading dashes.
	Arguments map[string]string
	Claim     types.NamespacedName
	Addresses []netip.Addr
	// NewAddress takes a free address in place of the controller's.
	NewAddress     bool
	TrustedProxies []netip.Prefix
	// Without names the access settings and the streams that the user agrees to lose.
	Without       []string
	ClusterDomain string
	// BerthNamespace is where an admin grants calls to the nodes.
	BerthNamespace string
}

// Outcome says what the migration would do to an Ingress's clients.
type Outcome string

// These are the outcomes, from best to worst.
const (
	Same      Outcome = "same"
	Different Outcome = "different"
	Blocked   Outcome = "blocked"
)

// Finding is one fact about the migration. A finding with the outcome Same is only a note: nothing changes for
// clients.
type Finding struct {
	// The tag "verdict" is the outcome's wire name, which the JSON report uses.
	Outcome Outcome `json:"verdict"`
	Reason  string  `json:"reason"`
	Message string  `json:"message"`
}

func findingf(outcome Outcome, reason, format string, values ...any) Finding {
	return Finding{outcome, reason, fmt.Sprintf(format, values...)}
}

// joinNames lists names for a message, and cuts a long list off with a count.
func joinNames(names []string) string {
	const maxNames = 20
	if len(names) <= maxNames {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNames], ", "), len(names)-maxNames)
}

// Ingress is the report on one Ingress. Its outcome is the worst outcome of its findings.
type Ingress struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// The tag "verdict" is the outcome's wire name, which the JSON report uses.
	Outcome  Outcome   `json:"verdict"`
	Findings []Finding `json:"findings"`
}

// Totals counts the Ingresses with each outcome.
type Totals struct {
	Same      int `json:"same"`
	Different int `json:"different"`
	Blocked   int `json:"blocked"`
}

// Manifests are the objects to apply so that Berth takes over from the controller.
type Manifests struct {
	// Namespace is nil unless the namespace must be created or annotated. Pool is nil unless an address needs a new
	// pool.
	Namespace *corev1.Namespace          `json:"namespace,omitempty"`
	Pool      *berthv1.AddressPool       `json:"pool,omitempty"`
	Class     *berthv1.LoadBalancerClass `json:"class"`
	Services  []*corev1.Service          `json:"services,omitempty"`
	Claim     *berthv1.LoadBalancerClaim `json:"claim"`
	// CallGrants are kubectl commands to run first. They let the routes call other namespaces' Services, and the nodes.
	CallGrants []string `json:"callGrants,omitempty"`
}

// Report is the result of Assess.
type Report struct {
	Controller *Controller `json:"controller"`
	// Carried lists the keys of the controller's ConfigMap that were carried over to the claim.
	Carried []string `json:"carried"`
	// Findings are about the whole load balancer. A Blocked finding blocks every Ingress, unless it is about a stream.
	Findings  []Finding `json:"findings"`
	Ingresses []Ingress `json:"ingresses"`
	Totals    Totals    `json:"totals"`
	Manifests Manifests `json:"manifests"`
}

// Blocks reports whether anything is blocked, which means that the manifests are not safe to apply as they are.
func (r Report) Blocks() bool {
	return r.Totals.Blocked > 0 || slices.ContainsFunc(r.Findings, func(each Finding) bool { return each.Outcome == Blocked })
}

// takeover holds the state of one call of Assess.
type takeover struct {
	Report
	in      Input
	options Options
	// configMaps holds the data of the controller's ConfigMaps. The key is the argument that names the ConfigMap.
	configMaps map[string]map[string]string
	// claim and class point to the specs in Manifests.
	claim *berthv1.LoadBalancerClaimSpec
	class *berthv1.LoadBalancerClassSpec
}

// addFinding records a finding about the whole load balancer.
func (t *takeover) addFinding(outcome Outcome, reason, format string, values ...any) {
	t.Findings = append(t.Findings, findingf(outcome, reason, format, values...))
}

// Assess builds the manifests that replace the controller, and reports what they would change. The caller passes
// the full contents of each ConfigMap of Controller.ConfigMaps that exists.
func Assess(in Input, controller *Controller, configMaps []*corev1.ConfigMap, options Options) Report {
	t := &takeover{in: in, options: options, Report: Report{
		Controller: controller, Carried: []string{}, Ingresses: []Ingress{}, Findings: append([]Finding{}, controller.findings...),
	}}
	t.indexConfigMaps(configMaps)
	t.startManifests()
	t.chooseExposure()
	t.carrySettings()
	t.addListeners()
	t.addDefaults()
	t.reportIngresses(t.simulateWithCallGrants())
	return t.Report
}
