package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed/adminauth"
)

// The metrics ports of the operator and the proxies require a bearer token, the metrics token. This file finds the
// monitors and annotations that make Prometheus scrape those ports without it. The open ranges are the IP ranges that may
// scrape with no token. An annotation on Berth's namespace lists them.

// scrapeTarget is the metrics port of an operator pod or a proxy pod. The port requires the metrics token.
type scrapeTarget struct {
	pod  *corev1.Pod
	port corev1.ContainerPort
}

// checkScrapers reports the objects that make Prometheus scrape Berth without the metrics token.
func checkScrapers(e *examination, r *Report) {
	hasOpenRanges := e.checkOpenRanges(r)
	for _, target := range e.scrapeTargets() {
		services := e.servicesSelecting(target.pod)
		var findings []Finding
		for _, each := range e.monitors {
			if e.scrapesWithoutToken(each, services, target) {
				object := each.Kind + " " + keyOf(&each.Metadata).String()
				findings = append(findings, Finding{Object: object, Remedy: e.monitorRemedy(each)})
			}
		}
		for _, service := range services {
			if asksToBeScraped(service, target.port) {
				findings = append(findings, Finding{Object: "Service " + keyOf(service).String(), Remedy: e.annotationRemedy()})
			}
		}
		if asksToBeScraped(target.pod, target.port) {
			findings = append(findings, Finding{Object: "Pod " + keyOf(target.pod).String(), Remedy: e.annotationRemedy()})
		}
		for _, finding := range findings {
			if hasOpenRanges {
				r.addNotChecked("whether the scraper of %s has an address in %s", finding.Object, adminauth.AnnotationOpenTo)
				continue
			}
			finding.Check = ScraperHasNoCredential
			finding.Severity = Warning
			finding.Summary = finding.Object + " makes Prometheus scrape Berth's metrics without the required token"
			finding.Evidence = []string{fmt.Sprintf("it leads to port %d of pod %s", target.port.ContainerPort, target.pod.Name)}
			r.add(finding)
		}
	}
	if e.predatesMetricsToken() {
		r.addNotChecked("scrape jobs in Prometheus's own configuration: " +
			"after the upgrade, ports 8080 and 9254 require a token; see docs/guides/monitoring.md")
	}
}

// checkOpenRanges reads the annotation that lets some addresses scrape without the token, and adds a finding if it is malformed.
// It reports whether the annotation lists any range.
func (e *examination) checkOpenRanges(r *Report) bool {
	i := slices.IndexFunc(e.Namespaces, func(namespace *corev1.Namespace) bool { return namespace.Name == e.namespace })
	if i < 0 {
		return false
	}
	ranges, err := adminauth.ParseOpenTo(e.Namespaces[i].Annotations[adminauth.AnnotationOpenTo])
	if err != nil {
		r.add(Finding{
			Check: ScraperHasNoCredential, Severity: Warning, Object: "Namespace " + e.namespace,
			Summary:  "the annotation " + adminauth.AnnotationOpenTo + " is ignored, so every scraper needs the token",
			Evidence: []string{err.Error()},
			Remedy:   "Correct the annotation, or remove it.",
		})
	}
	return len(ranges) > 0
}

// predatesMetricsToken reports whether the operator is of a release from before the metrics token. An operator of that
// age has written the feed's Secret, but not the token's Secret.
func (e *examination) predatesMetricsToken() bool {
	return e.OwnSecrets[children.FeedName] != nil && e.OwnSecrets[adminauth.SecretName] == nil
}

// scrapeTargets lists the metrics ports of all operator pods and proxy pods.
func (e *examination) scrapeTargets() []scrapeTarget {
	// The key is a pod's component label, and the value is the name of that component's metrics port.
	portNames := map[string]string{"operator": "metrics", "proxy": "admin"}
	var targets []scrapeTarget
	for _, pod := range e.allPods {
		name, needsToken := portNames[pod.Labels[children.LabelComponent]]
		if pod.Namespace != e.namespace || !needsToken {
			continue
		}
		for _, port := range containerPorts(pod) {
			if port.Name == name {
				targets = append(targets, scrapeTarget{pod, port})
			}
		}
	}
	return targets
}

// servicesSelecting lists the Services whose selector matches a pod.
func (e *examination) servicesSelecting(pod *corev1.Pod) []*corev1.Service {
	var services []*corev1.Service
	for _, service := range e.Services {
		selector := service.Spec.Selector
		if service.Namespace == pod.Namespace && len(selector) > 0 && labels.SelectorFromSet(selector).Matches(labels.Set(pod.Labels)) {
			services = append(services, service)
		}
	}
	return services
}

// scrapesWithoutToken reports whether any endpoint of a monitor scrapes the target and sends no token. The caller passes
// the Services that select the target's pod.
func (e *examination) scrapesWithoutToken(m monitor, services []*corev1.Service, target scrapeTarget) bool {
	for _, endpoint := range m.Spec.PodMetricsEndpoints {
		if !e.sendsToken(m, endpoint) && m.selects(target.pod) && endpoint.scrapesPod(target.port) {
			return true
		}
	}
	for _, endpoint := range m.Spec.Endpoints {
		for _, service := range services {
			if !e.sendsToken(m, endpoint) && m.selects(service) && endpoint.scrapesService(service, target.port) {
				return true
			}
		}
	}
	return false
}

// sendsToken reports whether a monitor's endpoint sends the metrics token. A monitor can name only Secrets of its own namespace.
// So for a monitor outside Berth's namespace, any Secret is assumed to be a copy of the token.
func (e *examination) sendsToken(m monitor, endpoint monitorEndpoint) bool {
	name := cmp.Or(endpoint.Authorization.Credentials.Name, endpoint.BearerTokenSecret.Name)
	return name == adminauth.SecretName || name != "" && m.Metadata.Namespace != e.namespace
}

// asksToBeScraped reports whether a Service or pod has prometheus.io annotations that cover the port.
// Prometheus's community chart scrapes such objects.
func asksToBeScraped(object metav1.Object, port corev1.ContainerPort) bool {
	annotations := object.GetAnnotations()
	annotatedPort := annotations["prometheus.io/port"]
	coversPort := annotatedPort == "" || annotatedPort == strconv.Itoa(int(port.ContainerPort))
	return annotations["prometheus.io/scrape"] == "true" && coversPort
}

func (e *examination) monitorRemedy(m monitor) string {
	remedy := fmt.Sprintf("Add this to each of its endpoints that scrapes Berth:\n  authorization: {credentials: {name: %s, key: %s}}\n",
		adminauth.SecretName, adminauth.SecretKey)
	if m.Metadata.Namespace != e.namespace {
		remedy += fmt.Sprintf("Also move it to namespace %s, or copy that Secret from there. ", e.namespace)
	} else if m.Kind == "ServiceMonitor" && m.Metadata.Name == "berth" {
		remedy += "The chart's ServiceMonitor gets it from `helm upgrade`, or when you apply the chart's monitoring objects again. "
	}
	return remedy + "The operator writes the Secret when it is upgraded.\n" + e.openRangesRemedy()
}

func (e *examination) annotationRemedy() string {
	return "A job that follows prometheus.io/scrape sends no token. " +
		"Remove the annotation, and add the job of docs/guides/monitoring.md.\n" + e.openRangesRemedy()
}

func (e *examination) openRangesRemedy() string {
	return fmt.Sprintf("Or let the scraper's addresses in without a token:\n  kubectl annotate namespace %s %s=RANGE",
		e.namespace, adminauth.AnnotationOpenTo)
}
