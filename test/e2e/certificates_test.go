//go:build e2e

package e2e

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/certtest"
)

func TestCertificatesNameTheAddressesThatClientsUse(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	m := c.newTeam("certificates", "edit")
	own := metav1.ObjectMeta{Name: m.namespace}
	pool := &berthv1.AddressPool{ObjectMeta: own, Spec: berthv1.AddressPoolSpec{
		Addresses: []string{"198.18.0.96-198.18.0.97"}, AutoAssign: new(false), AddressesPerNamespace: new(int32(2)),
	}}
	class := &berthv1.LoadBalancerClass{
		ObjectMeta: own,
		Spec:       berthv1.LoadBalancerClassSpec{AllowedCertificateNames: []string{"*.{namespace}.test"}},
	}
	must(t, c.Create(t.Context(), pool))
	c.deleteAtEnd(pool)
	must(t, c.Create(t.Context(), class))
	c.deleteAtEnd(class)

	m.deployEcho("app", 1)
	ingress := m.ingress("app", "web", rule("", prefix("/", "app")), rule(appHost, prefix("/", "app")))
	ingress.Spec.TLS = []networkingv1.IngressTLS{{Hosts: []string{appHost}, SecretName: "late"}}
	m.create(ingress)
	s := webApp{team: m, web: &berthv1.LoadBalancerClaim{ObjectMeta: m.named("web"), Spec: berthv1.LoadBalancerClaimSpec{
		ClassName: class.Name, Addresses: []string{"198.18.0.96"}, Settings: berthv1.Settings{Replicas: new(int32(1))},
	}}}
	m.create(s.web)
	s.address = m.awaitReady(s.web)

	// The tenant reads the CA from its claim, once. Each request that follows Ready is the first, and is not retried.
	root := s.web.Status.CACertificate
	caFile := filepath.Join(t.TempDir(), "ca.crt")
	must(t, os.WriteFile(caFile, []byte(root), 0o600))
	curl := func(args ...string) {
		t.Helper()
		if got := c.run("curl", append([]string{
			"--silent", "--show-error", "--fail", "--max-time", "10", "--noproxy", "*", "--cacert", caFile,
		}, args...)...); !strings.Contains(got, m.namespace) {
			t.Fatalf("curl %s printed %q", args, got)
		}
	}
	curl("https://198.18.0.96/")
	must(t, s.serves()) // on port 80, though the Ingress's Secret is missing

	m.edit(s.web, func() { s.web.Spec.Addresses = []string{"198.18.0.97"} })
	s.address = m.awaitReady(s.web)
	curl("https://198.18.0.97/")

	// One connection lasts through every change of certificate below.
	berthCA := trusting([]byte(root))
	conn, err := tls.Dial("tcp", netip.AddrPortFrom(s.address, 443).String(), &tls.Config{RootCAs: berthCA})
	must(t, err)
	defer conn.Close()
	if named := conn.ConnectionState().PeerCertificates[0].IPAddresses; len(named) != 1 {
		t.Errorf("the certificate names %v", named)
	}
	requestOver(t, conn)
	awaitTrusted := func(what, host string, trusted *x509.CertPool) {
		t.Helper()
		eventually(t, what, func() error {
			requestOver(t, conn)
			_, err := getTLS(s.address, "https://"+host+"/", trusted).echo()
			return err
		})
		requestOver(t, conn)
	}

	name := "www." + m.namespace + ".test"
	m.edit(s.web, func() { s.web.Spec.CertificateNames = []string{name} })
	m.awaitReady(s.web)
	curl("--resolve", name+":443:198.18.0.97", "https://"+name+"/")
	requestOver(t, conn)

	corp := certtest.NewCA(t, "Corp", nil, nil)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: systemNamespace, Name: "corp-ca"}, Data: map[string][]byte{
		corev1.TLSCertKey: corp.Certificate, corev1.TLSPrivateKeyKey: corp.Key,
	}}
	must(t, c.Create(t.Context(), secret))
	c.deleteAtEnd(secret)
	c.kubectl("patch", "loadbalancerclass", class.Name, "--type", "merge", "--patch", `{"spec":{"caSecretName":"corp-ca"}}`)
	awaitTrusted("the admin's CA to sign", "198.18.0.97", trusting(corp.Certificate))

	late, claims := m.certify("late", appHost), m.certify("own", name)
	m.edit(s.web, func() { s.web.Spec.DefaultCertificate = &berthv1.CertificateRef{SecretName: "own"} })
	awaitTrusted("the claim's own certificate", name, claims)
	awaitTrusted("the Ingress's certificate to win", appHost, late)
}

// requestOver sends a request on an existing connection. It cannot dial again, so it fails if the connection was
// dropped.
func requestOver(t *testing.T, conn *tls.Conn) {
	t.Helper()
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: "+appHost+"\r\n\r\n")
	must(t, err)
	incoming, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(t, err)
	defer incoming.Body.Close()
	body, err := io.ReadAll(incoming.Body)
	must(t, err)
	_, err = response{status: incoming.StatusCode, body: body}.echoed()
	must(t, err)
}
