package operator_test

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/certificate"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/operator"
	"github.com/berth-lb/berth/test/certtest"
)

// certificateCluster is a cluster with a leader, and a follower that feeds the proxies.
type certificateCluster struct {
	*cluster
	follower replica
	// secretWrites counts the leader's writes of Secrets.
	secretWrites atomic.Int32
	// While failing is true, those writes fail.
	failing atomic.Bool
}

func TestCertificates(t *testing.T) {
	t.Parallel()
	c := &certificateCluster{cluster: startCluster(t)}
	c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: node1}")
	hook := func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if isWrite(request) && strings.Contains(request.URL.Path, "/secrets") {
			c.secretWrites.Add(1)
			if c.failing.Load() {
				return nil, errors.New("failing")
			}
		}
		return next.RoundTrip(request)
	}
	c.startOperator(t, operator.Options{Name: "leader", Lead: alwaysLead}, hook)
	c.follower = c.startOperator(t, operator.Options{Name: "follower", Lead: neverLead}, nil)
	// The subtests run one after another, because they count writes and replace the CA.
	t.Run("issue, reissue and remove", c.testClaimLifecycle)
	t.Run("an admin's CA", c.testAdminsCA)
	t.Run("Berth's CA", c.testBerthsCA)
	t.Run("Ready waits", c.testReadyWaitsForCertificate)
	t.Run("a refused Secret", c.testRefusedSecret)
}

// connectProxy connects to the feed as a proxy of the claim named web. It also returns the claim's child name.
func (c *certificateCluster) connectProxy(t *testing.T, namespace string) (*receiver, string) {
	t.Helper()
	child := plan.ChildName(c.awaitReason(t, namespace, "web", provisioned).Status.LoadBalancerName)
	pod := c.runPod(t, namespace, children.ServiceAccount, "10.244.1.5", map[string]string{berthv1.LabelLoadBalancer: child})
	return startReceiver(t, c.sourceFor(t, pod, mount.Audience, c.follower.feedAddress)), child
}

// awaitDefaultCertificate waits until the proxy is sent a default certificate that the root has signed for the name, and returns it.
func (r *receiver) awaitDefaultCertificate(t *testing.T, root, name string) (chain []byte) {
	t.Helper()
	eventually(t, func() error {
		document := r.document.Load()
		if document == nil {
			return errors.New("nothing was fed")
		}
		table, err := feed.DecodeTable(document)
		must(t, err)
		if len(table.DefaultCertificates) == 0 {
			return errors.New("no default certificate was fed")
		}
		chain = table.Certificates[table.DefaultCertificates[0]].Chain
		return certtest.Verify(chain, []byte(root), name, time.Now())
	})
	return chain
}

// awaitIssued returns the claim named web once its CertificateIssued condition has the reason, and its message contains the text.
func (c *certificateCluster) awaitIssued(t *testing.T, namespace, reason, text string) *berthv1.LoadBalancerClaim {
	t.Helper()
	return await(t, c.cluster, namespace, "web", func(claim *berthv1.LoadBalancerClaim) bool {
		issued := meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionCertificateIssued)
		if issued == nil || issued.ObservedGeneration != claim.Generation {
			return false
		}
		wantTrue := reason == certificate.ReasonIssued || reason == certificate.ReasonCAExpiring
		return issued.Reason == reason && strings.Contains(issued.Message, text) && (issued.Status == metav1.ConditionTrue) == wantTrue
	})
}

func (c *certificateCluster) putSecret(t *testing.T, namespace, name string, chain, key []byte) {
	t.Helper()
	c.apply(t, "apiVersion: v1\nkind: Secret\ntype: kubernetes.io/tls\nmetadata: {namespace: %s, name: %s}\ndata: {tls.crt: %q, tls.key: %q}",
		namespace, name, base64.StdEncoding.EncodeToString(chain), base64.StdEncoding.EncodeToString(key))
}

func (c *certificateCluster) testClaimLifecycle(t *testing.T) {
	c.addTeam(t, "shop", "192.0.2.1-192.0.2.9")
	c.apply(t, "kind: LoadBalancerClass\nmetadata: {name: named}\nspec: {allowedCertificateNames: ['*.{namespace}.test']}")
	c.applyClaim(t, "shop", "web", "{className: named}")
	proxy, child := c.connectProxy(t, "shop")
	root := c.awaitIssued(t, "shop", certificate.ReasonIssued, "for 192.0.2.1").Status.CACertificate
	first := proxy.awaitDefaultCertificate(t, root, "192.0.2.1")
	if stored := await[corev1.Secret](t, c.cluster, berthSystem, child, nil); !bytes.Equal(stored.Data[corev1.TLSCertKey], first) {
		t.Error("the follower feeds a certificate that the leader did not store")
	}
	caKey := await[corev1.Secret](t, c.cluster, berthSystem, "berth-ca", nil).Data[corev1.TLSPrivateKeyKey]
	if strings.Contains(proxy.awaitText(t, "issued"), base64.StdEncoding.EncodeToString(caKey)) || strings.Contains(root, "PRIVATE") {
		t.Error("the CA's key has left its Secret")
	}

	before := c.secretWrites.Load()
	for _, name := range []string{"a.blog.test", "kubernetes.default"} {
		c.applyClaim(t, "shop", "web", "{className: named, certificateNames: ["+name+"]}")
		c.awaitEvent(t, "shop", "web", plan.ReasonNotAllowed, "certificateNames has "+name)
	}
	c.applyClaim(t, "shop", "web", "{className: named, replicas: 1}")
	c.awaitIssued(t, "shop", certificate.ReasonIssued, "for 192.0.2.1")
	if got := c.secretWrites.Load() - before; got != 0 {
		t.Errorf("edits that change no name caused %d writes of Secrets", got)
	}

	c.applyClaim(t, "shop", "web", "{className: named, addresses: [192.0.2.7], certificateNames: [www.shop.test]}")
	proxy.awaitDefaultCertificate(t, root, "www.shop.test")
	if moved := proxy.awaitDefaultCertificate(t, root, "192.0.2.7"); certtest.Verify(moved, []byte(root), "192.0.2.1", time.Now()) == nil {
		t.Error("the certificate still names the released address")
	}

	// A damaged certificate and a deleted certificate are both replaced.
	caSecret := await[corev1.Secret](t, c.cluster, berthSystem, "berth-ca", nil)
	ca, problem := certificate.ReadCA(certificate.FromSecret(caSecret), "", "", time.Now())
	if problem != nil {
		t.Fatal(problem.Message())
	}
	sound := func(stored *corev1.Secret) bool {
		return ca.Decide(certificate.FromSecret(stored), []string{"192.0.2.7", "www.shop.test"}, time.Now()).Replacement == nil
	}
	c.patch(t, await(t, c.cluster, berthSystem, child, sound), `{"data":{"tls.key":"anVuaw=="}}`)
	must(t, c.Delete(t.Context(), await(t, c.cluster, berthSystem, child, sound)))
	await(t, c.cluster, berthSystem, child, sound)

	c.applyClaim(t, "shop", "web", "{className: named, defaultCertificate: {secretName: own}}")
	c.awaitEvent(t, "shop", "web", "SecretNotFound", `defaultCertificate: TLS Secret "own"`)
	proxy.awaitDefaultCertificate(t, root, "192.0.2.7")
	chain, key := certtest.New(t, "own.test")
	c.putSecret(t, "shop", "own", chain, key)
	proxy.awaitDefaultCertificate(t, string(chain), "own.test")

	must(t, c.Delete(t.Context(), await[berthv1.LoadBalancerClaim](t, c.cluster, "shop", "web", nil)))
	awaitGone[berthv1.LoadBalancerClaim](t, c.cluster, "shop", "web")
	if err := c.Get(t.Context(), client.ObjectKey{Namespace: berthSystem, Name: child}, &corev1.Secret{}); !apierrors.IsNotFound(err) {
		t.Errorf("the claim went before its certificate: %v", err)
	}
	await[corev1.Secret](t, c.cluster, "shop", "own", nil)
}

func (c *certificateCluster) testAdminsCA(t *testing.T) {
	c.addTeam(t, "corp", "192.0.2.20")
	c.apply(t, "kind: LoadBalancerClass\nmetadata: {name: corp}\nspec: {caSecretName: corp-ca}")
	c.applyClaim(t, "corp", "web", "{className: corp}")
	proxy, _ := c.connectProxy(t, "corp")
	const missing = "Secret berth-system/corp-ca does not exist"
	if claim := c.awaitIssued(t, "corp", certificate.ReasonCANotFound, missing); claim.Status.CACertificate != "" {
		t.Error("another CA is used in place of the admin's")
	}
	c.awaitEvent(t, "corp", "web", certificate.ReasonCANotFound, missing)
	classSays := func(reason string) {
		await(t, c.cluster, "", "corp", func(class *berthv1.LoadBalancerClass) bool {
			return len(class.Status.Conditions) > 0 && class.Status.Conditions[0].Reason == reason
		})
	}
	classSays(certificate.ReasonCANotFound)

	first := certtest.NewCA(t, "First", nil, nil)
	second := certtest.NewCA(t, "Second", nil, func(c *x509.Certificate) { c.NotAfter = time.Now().AddDate(0, 0, 7) })
	c.putSecret(t, berthSystem, "corp-ca", first.Certificate, first.Key)
	c.awaitIssued(t, "corp", certificate.ReasonIssued, `"First"`)
	classSays("Accepted")
	served := proxy.awaitDefaultCertificate(t, string(first.Certificate), "192.0.2.20")

	// While the CA is bad, the last certificate serves and its CA stays published.
	leaf, leafKey := certtest.New(t, "leaf.test")
	for text, pair := range map[string][2][]byte{
		"which is not a CA":   {leaf, leafKey},
		"no key that matches": {second.Certificate, first.Key},
	} {
		c.putSecret(t, berthSystem, "corp-ca", pair[0], pair[1])
		claim := c.awaitIssued(t, "corp", certificate.ReasonInvalidCA, text)
		if !bytes.Equal(proxy.awaitDefaultCertificate(t, claim.Status.CACertificate, "192.0.2.20"), served) {
			t.Errorf("%s: the certificate was replaced", text)
		}
	}

	c.putSecret(t, berthSystem, "corp-ca", second.Certificate, second.Key)
	expiring := c.awaitIssued(t, "corp", certificate.ReasonCAExpiring, "renew the CA")
	if expiring.Status.CACertificate != string(second.Certificate) {
		t.Errorf("the claim publishes another CA:\n%s", expiring.Status.CACertificate)
	}
	proxy.awaitDefaultCertificate(t, string(second.Certificate), "192.0.2.20")

	must(t, c.Delete(t.Context(), await[berthv1.LoadBalancerClass](t, c.cluster, "", "corp", nil)))
	claim := c.awaitIssued(t, "corp", plan.ReasonClassNotFound, "not renewed")
	proxy.awaitDefaultCertificate(t, claim.Status.CACertificate, "192.0.2.20")
}

func (c *certificateCluster) testBerthsCA(t *testing.T) {
	c.addTeam(t, "blog", "192.0.2.30")
	c.applyClaim(t, "blog", "web", "{}")
	proxy, _ := c.connectProxy(t, "blog")
	published := c.awaitIssued(t, "blog", certificate.ReasonIssued, "Berth CA").Status.CACertificate
	awaitAnother := func(others ...string) {
		published = await(t, c.cluster, "blog", "web", func(claim *berthv1.LoadBalancerClaim) bool {
			return !slices.Contains(others, claim.Status.CACertificate)
		}).Status.CACertificate
		proxy.awaitDefaultCertificate(t, published, "192.0.2.30")
	}

	// A restored CA that is eight years old is renewed, and its clients notice nothing.
	old, _, err := certificate.EnsureOwnCA(nil, time.Now().AddDate(-8, 0, 0))
	must(t, err)
	c.putSecret(t, berthSystem, "berth-ca", old.Chain, old.Key)
	awaitAnother(published, string(old.Chain))
	proxy.awaitDefaultCertificate(t, string(old.Chain), "192.0.2.30")

	c.putSecret(t, berthSystem, "berth-ca", []byte("junk"), old.Key)
	c.awaitIssued(t, "blog", certificate.ReasonInvalidCA, "delete the Secret")
	isJunk := func(s *corev1.Secret) bool { return string(s.Data[corev1.TLSCertKey]) == "junk" }
	must(t, c.Delete(t.Context(), await(t, c.cluster, berthSystem, "berth-ca", isJunk)))
	awaitAnother(published)
}

func (c *certificateCluster) testReadyWaitsForCertificate(t *testing.T) {
	c.failing.Store(true)
	c.addTeam(t, "slow", "192.0.2.50")
	c.applyClaim(t, "slow", "web", "{}")
	await(t, c.cluster, "slow", "web", func(claim *berthv1.LoadBalancerClaim) bool {
		ready := meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionReady)
		return ready != nil && ready.Reason == status.ReasonProvisioning && strings.Contains(ready.Message, "certificate is being issued")
	})
	c.awaitIssued(t, "slow", certificate.ReasonIssuing, "")
	c.failing.Store(false)
	if c.awaitReason(t, "slow", "web", provisioned).Status.CACertificate == "" {
		t.Error("the claim went on with no certificate")
	}
}

func (c *certificateCluster) testRefusedSecret(t *testing.T) {
	c.apply(t, "apiVersion: v1\nkind: ResourceQuota\nmetadata: {namespace: %s, name: none}\nspec: {hard: {secrets: '0'}}", berthSystem)
	quota := await[corev1.ResourceQuota](t, c.cluster, berthSystem, "none", nil)
	quota.Status = corev1.ResourceQuotaStatus{Hard: quota.Spec.Hard, Used: quota.Spec.Hard}
	must(t, c.Status().Update(t.Context(), quota))
	eventually(t, func() error {
		probe := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: berthSystem, Name: "probe"}}
		if err := c.Create(t.Context(), probe, client.DryRunAll); !apierrors.IsForbidden(err) {
			return fmt.Errorf("the quota is not in force: %w", err)
		}
		return nil
	})
	c.addTeam(t, "tight", "192.0.2.40")
	c.applyClaim(t, "tight", "web", "{}")
	c.awaitIssued(t, "tight", status.ReasonChildRefused, "quota")
	c.awaitReason(t, "tight", "web", provisioned)
	must(t, c.Delete(t.Context(), quota))
	c.awaitIssued(t, "tight", certificate.ReasonIssued, "192.0.2.40")
}
