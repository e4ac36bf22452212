package standalone

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/standalone/manifest"
	"github.com/berth-lb/berth/test/certtest"
)

// stateFile returns the content of a file in the state folder.
func (r *rig) stateFile(name string) []byte {
	r.t.Helper()
	content, err := os.ReadFile(filepath.Join(r.state, name))
	check(r.t, err)
	return content
}

// awaitVerified waits until port 443 of an address has a certificate for name that is signed by root. It returns the
// connection.
func (r *rig) awaitVerified(address, name string, root []byte) *tls.Conn {
	r.t.Helper()
	config := &tls.Config{ServerName: name, RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(root)
	var conn *tls.Conn
	var err error
	eventually(r.t, func() bool {
		r.mu.Lock()
		listening := r.realAddresses[address+":443"]
		r.mu.Unlock()
		if listening == "" {
			return false
		}
		conn, err = tls.Dial("tcp", listening, config)
		return err == nil
	}, func() string { return fmt.Sprintf("%s at %s: %v\n%s", name, address, err, r.printed()) })
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// wantAnswerOver sends a request on an open connection, and checks the body of the response.
func wantAnswerOver(t *testing.T, conn *tls.Conn, want string) {
	t.Helper()
	_, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n")
	check(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	check(t, err)
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); err != nil || string(body) != want {
		t.Fatalf("got %q, %v", body, err)
	}
}

func secretYAML(namespace, name string, chain, key []byte) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: %s, namespace: %s}, "+
		"stringData: {tls.crt: %q, tls.key: %q}}\n", name, namespace, chain, key)
}

func TestTheCertificateFollowsAddressesAndNamesUnderOneCA(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.state = filepath.Join(r.folder, "state")
	r.write("site.yaml", ingressYAML("shop", "shop.test", startTextBackend(t, "hello")))
	r.write("claim.yaml", claimYAML("shop", "addresses: [127.0.0.1]"))
	r.start()
	r.expect("serving")
	root := r.stateFile(rootFileName)
	if bytes.Contains(root, []byte("PRIVATE")) {
		t.Fatal("the published file has the key")
	}
	open := r.awaitVerified("127.0.0.1", "127.0.0.1", root)
	wantAnswerOver(t, open, "hello")

	r.write("claim.yaml", claimYAML("shop", "addresses: [127.0.0.1], certificateNames: [shop.test]"))
	r.awaitVerified("127.0.0.1", "shop.test", root)
	wantAnswerOver(t, open, "hello")

	r.write("claim.yaml", claimYAML("shop", "addresses: [127.0.0.2]"))
	leaf := r.awaitVerified("127.0.0.2", "127.0.0.2", root).ConnectionState().PeerCertificates[0]
	if len(leaf.IPAddresses)+len(leaf.DNSNames) != 1 {
		t.Errorf("the certificate still names %v %v", leaf.IPAddresses, leaf.DNSNames)
	}

	before, err := os.Stat(filepath.Join(r.state, caFileName))
	check(t, err)
	r.stop()
	r.start()
	r.expect("found 2 files", "serving")
	r.awaitVerified("127.0.0.2", "127.0.0.2", root)
	if after, err := os.Stat(filepath.Join(r.state, caFileName)); err != nil || !os.SameFile(before, after) || after.Mode().Perm() != 0o600 {
		t.Errorf("the CA was written again, or others may read it (%v)", err)
	}
}

func TestADamagedCAIsLeftAloneAndClaimsStillServe(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.state = filepath.Join(r.folder, "state")
	r.write("state/"+caFileName, "junk")
	r.write("a.yaml", claimYAML("shop", "addresses: [127.0.0.1]")+ingressYAML("shop", "shop.test", startTextBackend(t, "hello")))
	r.start()
	r.expect("state/ca.pem has no readable certificate", "move the file away", "serving")
	r.wantAnswer("127.0.0.1:80", "shop.test", "hello")
	if got := r.stateFile(caFileName); string(got) != "junk" {
		t.Fatalf("it was overwritten with %d bytes", len(got))
	}
	r.remove("state/" + caFileName)
	r.expect("fixed")
	r.awaitVerified("127.0.0.1", "127.0.0.1", r.stateFile(rootFileName))

	other := certtest.NewCA(t, "The other host's", nil, nil)
	r.write("state/"+caFileName, string(other.Certificate)+string(other.Key))
	r.awaitVerified("127.0.0.1", "127.0.0.1", other.Certificate)
	if !bytes.Equal(r.stateFile(rootFileName), other.Certificate) {
		t.Error("the old CA is still published")
	}
}

func TestAnAdminsCAAndAClaimsOwnCertificate(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.write("class.yaml", "{apiVersion: berth.dev/v1, kind: LoadBalancerClass, metadata: {name: builtin}, spec: {caSecretName: corp}}")
	claim := claimYAML("shop", "addresses: [127.0.0.1], defaultCertificate: {secretName: own}")
	r.write("a.yaml", claim+ingressYAML("shop", "shop.test", startTextBackend(t, "hello")))
	set, err := manifest.Load([]string{r.folder}, nil)
	check(t, err)
	const missing = "Secret berth-system/corp does not exist"
	if found := fmt.Sprint(Check(set).Findings); !strings.Contains(found, missing) {
		t.Errorf("validation found only %s", found)
	}
	r.start()
	r.expect(`defaultCertificate: TLS Secret "own" does not exist`, missing, "serving")
	r.wantAnswer("127.0.0.1:80", "shop.test", "hello")

	corp := certtest.NewCA(t, "Corp", nil, nil)
	r.write("ca.yaml", secretYAML(caNamespace, "corp", corp.Certificate, corp.Key))
	open := r.awaitVerified("127.0.0.1", "127.0.0.1", corp.Certificate)
	chain, key := certtest.New(t, "own.test")
	r.write("own.yaml", secretYAML("shop", "own", chain, key))
	r.awaitVerified("127.0.0.1", "own.test", chain)
	wantAnswerOver(t, open, "hello")
}

func TestCertificatesAreRenewedWithNoEdit(t *testing.T) {
	t.Parallel()
	set, err := manifest.Load([]string{manifest.Stdin}, strings.NewReader(claimYAML("shop", "addresses: [127.0.0.1]")))
	check(t, err)
	now := time.Now()
	c := issuer{folder: t.TempDir()}
	current := resolveFiles(set, newStore(records{}), now)
	c.issue(current, now)
	if c.isOutdated(now.Add(time.Minute)) {
		t.Error("the certificates are outdated a minute after they were issued")
	}
	// The first time is after the certificate is due for renewal. The second is after the CA has expired.
	for _, later := range []time.Time{now.AddDate(0, 0, 70), now.AddDate(11, 0, 0)} {
		if !c.isOutdated(later) {
			t.Fatalf("nothing is due at %s", later)
		}
		c.issue(current, later)
		root, err := os.ReadFile(filepath.Join(c.folder, rootFileName))
		check(t, err)
		issued := c.issued[types.NamespacedName{Namespace: "shop", Name: "web"}]
		check(t, certtest.Verify(issued.Chain, root, "127.0.0.1", later.AddDate(0, 0, 60)))
	}
}
