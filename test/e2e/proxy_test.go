//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/traffic"
)

// The backend follows the recipe in docs/guides/rolling-updates.md.
func TestABackendsRollingUpdateFailsNoRequest(t *testing.T) {
	t.Parallel()
	m := withBerth(t).newTeam("rolling", "edit")
	const replicas = 2
	pod := onlab.EchoPod("app")
	pod.Spec.TerminationGracePeriodSeconds = new(int64(30))
	pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/healthz", Port: intstr.FromInt(reply.FirstPort)}},
		PeriodSeconds: 1, TimeoutSeconds: 5,
	}
	pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 2}}}
	app := &appsv1.Deployment{ObjectMeta: m.named("app"), Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(replicas)), Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: pod,
		Strategy: appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(0))}},
	}}
	m.create(app)
	m.create(m.ingress("app", "web", rule(appHost, prefix("/", "app"))))
	m.expose("app", "app", reply.FirstPort, replicas)
	address := m.awaitReady(m.claim("web", berthv1.Settings{Replicas: new(int32(1))}))

	// The delay keeps some request at a backend at every moment.
	options := traffic.Options{
		To:        netip.AddrPortFrom(address, 80),
		URL:       "http://" + appHost + "/?delay=50ms",
		Every:     25 * time.Millisecond,
		KeepAlive: 2,
	}
	gets := traffic.Start(t.Context(), options)
	defer gets.Stop()
	options.Body = strings.Repeat("order ", 1000)
	posts := traffic.Start(t.Context(), options)
	defer posts.Stop()

	m.edit(app, func() { app.Spec.Template.Annotations = map[string]string{"release": "next"} })
	eventually(t, "the old backends to be gone", func() error {
		var pods corev1.PodList
		must(t, m.List(t.Context(), &pods, client.InNamespace(m.namespace)))
		if len(pods.Items) != replicas ||
			slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Annotations["release"] != "next" }) {
			return fmt.Errorf("there are %d pods, and some are old", len(pods.Items))
		}
		return nil
	})
	replaced := time.Now()
	eventually(t, "requests to the new backends", func() error {
		if sent := min(gets.Since(replaced).Sent, posts.Since(replaced).Sent); sent < steadyRequests {
			return fmt.Errorf("%d have ended", sent)
		}
		return nil
	})
	got, posted := gets.Stop(), posts.Stop()
	t.Logf("GET %s; POST %s", got, posted)
	must(t, errors.Join(got.Err(), posted.Err()))
}

func streamListener(name string, protocol berthv1.Protocol, port int32, service string) berthv1.Listener {
	return berthv1.Listener{Name: name, Protocol: protocol, Port: port, Backend: &berthv1.Backend{
		Service: berthv1.ServiceBackend{Name: service, Port: berthv1.ServicePort{Number: 80}},
	}}
}

// awaitRouteFault waits for the claim's RoutesAccepted to give a reason, and a message that has the text.
func (m *team) awaitRouteFault(claim *berthv1.LoadBalancerClaim, reason, text string) {
	m.t.Helper()
	eventually(m.t, "the fault "+reason, func() error {
		m.refresh(claim)
		accepted := meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionRoutesAccepted)
		if accepted == nil || accepted.Reason != reason || !strings.Contains(accepted.Message, text) {
			return fmt.Errorf("the condition is %+v", accepted)
		}
		return nil
	})
}

func TestTCPAndUDPListenersReachTheirBackends(t *testing.T) {
	t.Parallel()
	for _, class := range []string{"builtin", "nginx", "traefik"} {
		t.Run(class, func(t *testing.T) { expectStreams(t, class) })
	}
}

func expectStreams(t *testing.T, class string) {
	m := withBerth(t).newTeam("streams", "edit")
	const tcpPort, udpPort = reply.FirstPort + 1, reply.FirstPort + 2
	m.deployEcho("app", 1)
	m.create(&corev1.Service{ObjectMeta: m.named("both"), Spec: corev1.ServiceSpec{
		Selector: map[string]string{"app": "app"},
		Ports: []corev1.ServicePort{
			{Name: "tcp", Protocol: corev1.ProtocolTCP, Port: 80, TargetPort: intstr.FromInt(tcpPort)},
			{Name: "udp", Protocol: corev1.ProtocolUDP, Port: 80, TargetPort: intstr.FromInt(udpPort)},
		},
	}})
	claim := m.claimOf(class, "streams", berthv1.Settings{Replicas: new(int32(1)), Listeners: []berthv1.Listener{
		streamListener("lost", berthv1.ProtocolTCP, 81, "missing"),
		streamListener("tcp", berthv1.ProtocolTCP, 80, "both"),
		streamListener("udp", berthv1.ProtocolUDP, 80, "both"),
	}})
	address := m.awaitReady(claim)

	if got := awaitReply(t, address, askTCP); got.Namespace != m.namespace || got.Port != tcpPort || got.Header.Get("X-Forwarded-For") != "" {
		t.Errorf("over TCP got %+v, want the request untouched at port %d", got, tcpPort)
	}
	if got := awaitReply(t, address, askUDP); got.Namespace != m.namespace || got.Port != udpPort || got.Payload != "hello" {
		t.Errorf("over UDP got %+v, want the datagram at port %d", got, udpPort)
	}
	m.awaitRouteFault(claim, "ServiceNotFound", "listener lost")
	if got, err := (request{to: netip.AddrPortFrom(address, 81), url: "http://any.test/"}).send(); err == nil {
		t.Errorf("a listener with no backend answered %d %q", got.status, got.body)
	}
}

func TestTheAdminPortIsOutOfReach(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	s := c.newTeam("admin-port", "edit").newWebApp(berthv1.Settings{Replicas: new(int32(1)), Listeners: []berthv1.Listener{
		{Name: "http", Protocol: berthv1.ProtocolHTTP, Port: 80},
		streamListener("tcp", berthv1.ProtocolTCP, 81, "inward"),
	}})
	// The proxy's startup probe uses the admin port, so a ready proxy answers on that port.
	var proxy corev1.Pod
	eventually(t, "the proxy to be ready", func() error {
		proxy = c.proxies(s.web)[0]
		return onlab.CheckRunning(proxy, time.Time{})
	})
	if conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(s.address, routing.AdminPort).String(), 3*time.Second); err == nil {
		_ = conn.Close()
		t.Errorf("%s takes connections on the admin port", s.address)
	}

	s.create(&corev1.Service{ObjectMeta: s.named("inward"), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http", Port: 80}}}})
	// The role edit may not write EndpointSlices, though many tenants' roles do.
	must(t, c.Create(t.Context(), &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: s.namespace, Name: "inward", Labels: map[string]string{discoveryv1.LabelServiceName: "inward"}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(routing.AdminPort))}},
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{proxy.Status.PodIP}}},
	}))
	// The route is created after Berth has seen the EndpointSlice, so that a 503 cannot mean that the slice is missing.
	s.awaitRouteFault(s.web, "AdminPort", "listener tcp")
	s.create(s.ingress("inward", "web", rule("inward.test", prefix("/", "inward"))))
	s.awaitRouteFault(s.web, "AdminPort", "Ingress "+s.namespace+"/inward")
	var got response
	eventually(t, "the route to be served", func() (err error) {
		got, err = get(s.address, "http://inward.test/healthz").send()
		if err == nil && got.status == http.StatusNotFound {
			return errors.New("it is not found")
		}
		return err
	})
	if got.status != http.StatusServiceUnavailable {
		t.Errorf("a route to the admin port answered %d %q, want 503", got.status, got.body)
	}
	if got, err := (request{to: netip.AddrPortFrom(s.address, 81), url: "http://inward.test/healthz"}).send(); err == nil {
		t.Errorf("a TCP listener to the admin port answered %d %q", got.status, got.body)
	}
	must(t, s.serves())
}
