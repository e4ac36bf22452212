//go:build e2e

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/onlab"
)

// deployEcho runs echo pods behind a Service of the same name, and waits for them.
func (m *team) deployEcho(app string, replicas int32) {
	m.t.Helper()
	m.deploy(app, onlab.EchoPod(app), replicas)
}

func (m *team) deployEchoOn(app, node string) {
	m.t.Helper()
	pod := onlab.EchoPod(app)
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
	m.deploy(app, pod, 1)
}

func (m *team) deploy(app string, pod corev1.PodTemplateSpec, replicas int32) {
	m.t.Helper()
	m.create(&appsv1.Deployment{
		ObjectMeta: m.named(app),
		Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: pod},
	})
	m.expose(app, app, reply.FirstPort, replicas)
}

// expose makes a Service with the port http, 80, for one of an app's ports, and waits for its endpoints.
func (m *team) expose(service, app string, port int, endpoints int32) {
	m.t.Helper()
	m.create(&corev1.Service{
		ObjectMeta: m.named(service),
		Spec: corev1.ServiceSpec{
			Selector: map[string]string{"app": app},
			Ports:    []corev1.ServicePort{{Name: "http", Port: 80, TargetPort: intstr.FromInt(port)}},
		},
	})
	eventually(m.t, "the endpoints of Service "+service, func() error {
		var list discoveryv1.EndpointSliceList
		must(m.t, m.List(m.t.Context(), &list, client.InNamespace(m.namespace), client.MatchingLabels{discoveryv1.LabelServiceName: service}))
		var ready int32
		for _, slice := range list.Items {
			for _, endpoint := range slice.Endpoints {
				if ptr.Deref(endpoint.Conditions.Ready, true) {
					ready++
				}
			}
		}
		if ready != endpoints {
			return fmt.Errorf("%d of %d are ready", ready, endpoints)
		}
		return nil
	})
}

// ingress is an Ingress for one of the team's claims.
func (m *team) ingress(name, claim string, rules ...networkingv1.IngressRule) *networkingv1.Ingress {
	return &networkingv1.Ingress{
		ObjectMeta: m.named(name),
		Spec:       networkingv1.IngressSpec{IngressClassName: ptr.To(m.namespace + "." + claim), Rules: rules},
	}
}

func rule(host string, paths ...networkingv1.HTTPIngressPath) networkingv1.IngressRule {
	return networkingv1.IngressRule{
		Host:             host,
		IngressRuleValue: networkingv1.IngressRuleValue{HTTP: &networkingv1.HTTPIngressRuleValue{Paths: paths}},
	}
}

func prefix(path, service string) networkingv1.HTTPIngressPath {
	return networkingv1.HTTPIngressPath{Path: path, PathType: ptr.To(networkingv1.PathTypePrefix), Backend: backend(service)}
}

func exact(path, service string) networkingv1.HTTPIngressPath {
	return networkingv1.HTTPIngressPath{Path: path, PathType: ptr.To(networkingv1.PathTypeExact), Backend: backend(service)}
}

func backend(service string) networkingv1.IngressBackend {
	return networkingv1.IngressBackend{
		Service: &networkingv1.IngressServiceBackend{Name: service, Port: networkingv1.ServiceBackendPort{Number: 80}},
	}
}

// awaitIngressAddresses waits for an Ingress's status to list these addresses and no others.
func (m *team) awaitIngressAddresses(name string, want ...string) {
	m.t.Helper()
	eventually(m.t, "the status of Ingress "+name, func() error {
		ingress := &networkingv1.Ingress{ObjectMeta: m.named(name)}
		m.refresh(ingress)
		var got []string
		for _, entry := range ingress.Status.LoadBalancer.Ingress {
			got = append(got, entry.IP+entry.Hostname)
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("it lists %v, want %v", got, want)
		}
		return nil
	})
}

// certify stores a self-signed certificate in a Secret, and returns a pool that trusts only it.
func (m *team) certify(secret, host string) *x509.CertPool {
	m.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(m.t, err)
	template := &x509.Certificate{DNSNames: []string{host}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(m.t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(m.t, err)
	chain := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	m.create(&corev1.Secret{ObjectMeta: m.named(secret), Type: corev1.SecretTypeTLS, Data: map[string][]byte{
		corev1.TLSCertKey:       chain,
		corev1.TLSPrivateKeyKey: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}})
	return trusting(chain)
}

func limits(cpu, memory string) *berthv1.Resources {
	return &berthv1.Resources{Limits: berthv1.ComputeResources{
		corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory),
	}}
}

func (c *cluster) newClass(name string, spec berthv1.LoadBalancerClassSpec) string {
	c.t.Helper()
	class := &berthv1.LoadBalancerClass{ObjectMeta: metav1.ObjectMeta{GenerateName: name + "-"}, Spec: spec}
	must(c.t, c.Create(c.t.Context(), class))
	c.deleteAtEnd(class)
	return class.Name
}

func httpOn(port int32) []berthv1.Listener {
	return []berthv1.Listener{{Name: "http", Protocol: berthv1.ProtocolHTTP, Port: port}}
}

func onNodes(names ...string) *corev1.NodeAffinity {
	selector := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: names}},
	}}}
	return &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: selector}
}

// listenOnNode1 takes reply.FirstPort there. The pod declares no port, so to Kubernetes it is just a process on the host.
func (m *team) listenOnNode1() *corev1.Pod {
	m.t.Helper()
	process := &corev1.Pod{ObjectMeta: m.named("process"), Spec: onlab.EchoPod("process").Spec}
	process.Spec.HostNetwork, process.Spec.NodeName = true, "node1"
	m.create(process)
	eventually(m.t, "the process to listen", func() error { return webApp{team: m}.at("198.18.0.11").servesOn(reply.FirstPort) })
	return process
}
