//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/onlab"
)

const (
	restorePool = `{apiVersion: berth.dev/v1, kind: AddressPool, metadata: {name: restore},
  spec: {addressesPerNamespace: 20, autoAssign: false, addresses: [%s]}}`
	// The claims and Services get their addresses while the pool has only its upper half. Without the restored
	// reservations, each would get a different address.
	restoreUpperHalf = `198.18.0.76-198.18.0.79, "fd18::76-fd18::79"`
	restoreWhole     = `198.18.0.70-198.18.0.79, "fd18::70-fd18::79"`

	restoreClaim = `{apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: {name: %s},
  spec: {poolName: restore, replicas: 1, ipFamilies: [%s], defaultBackend: {service: {name: app, port: {number: 80}}}}}`
	restoreService = `{apiVersion: v1, kind: Service, metadata: {name: %s, annotations: {berth.dev/pool: restore}},
  spec: {type: LoadBalancer, loadBalancerClass: berth.dev/berth, ipFamilyPolicy: %s,
    selector: {app: app}, ports: [{port: 80, targetPort: 8080}]}}`
)

func TestRestoreReturnsEveryAddress(t *testing.T) {
	c := withBerth(t)
	m := c.newTeam("restore", "edit")
	c.deleteAtEnd(&berthv1.AddressPool{ObjectMeta: metav1.ObjectMeta{Name: "restore"}})
	owners := []string{
		fmt.Sprintf(restoreClaim, "single", "IPv4"), fmt.Sprintf(restoreClaim, "dual", "IPv4, IPv6"),
		// A Service may have a claim's name.
		fmt.Sprintf(restoreService, "single", "SingleStack"), fmt.Sprintf(restoreService, "dual", "RequireDualStack"),
	}
	c.applyInOrder(m.namespace, append([]string{fmt.Sprintf(restorePool, restoreUpperHalf)}, owners...))
	m.deployEcho("app", 1)
	before := m.awaitOwnersServed(len(owners))
	pool := fmt.Sprintf(restorePool, restoreWhole)
	c.applyInOrder(m.namespace, []string{pool})

	export := c.run(berthProgram, "export", "--kubeconfig", onlab.File("kubeconfig"))
	if strings.Contains(export, "status:") || strings.Contains(export, "uid:") {
		t.Fatalf("the export has status or UIDs:\n%s", export)
	}
	// An earlier test's load balancer may be on its way out.
	reservations := slices.DeleteFunc(strings.Split(export, "---\n"), func(document string) bool {
		return !strings.Contains(document, m.namespace)
	})
	if len(reservations) != len(owners) {
		t.Fatalf("the export has %d reservations for %d owners:\n%s", len(reservations), len(owners), export)
	}

	c.kubectl("delete", "--namespace", m.namespace, "service/single", "service/dual")
	c.followDoc("Release the load balancers")
	removal := time.Now()
	c.followDoc("Remove a kubectl install")
	eventually(t, "every object of Berth's to go", func() error {
		return c.checkNoObject(func(line string) bool { return strings.Contains(line, "berth") })
	})
	c.roleless.add(removal, time.Now())
	c.followDoc("Install with kubectl")
	c.finishInstall()
	c.kubectl("annotate", "namespace", systemNamespace, berthv1.AnnotationPauseAllocation+"=true")
	resume := func() { c.kubectl("annotate", "namespace", systemNamespace, berthv1.AnnotationPauseAllocation+"-") }
	t.Cleanup(resume)

	// The newcomer has no reservation. The reservation held back is certain to arrive after its owner and the pool.
	seed := rand.Uint64()
	t.Logf("shuffling with the seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	late := random.IntN(len(reservations))
	documents := slices.Concat(owners, reservations[:late], reservations[late+1:], []string{
		pool, fmt.Sprintf(restoreClaim, "newcomer", "IPv4"),
	})
	random.Shuffle(len(documents), func(i, j int) { documents[i], documents[j] = documents[j], documents[i] })
	c.applyInOrder(m.namespace, documents)
	eventually(t, "the newcomer to be told of the pause", func() error {
		newcomer := &berthv1.LoadBalancerClaim{ObjectMeta: m.named("newcomer")}
		m.refresh(newcomer)
		ready := meta.FindStatusCondition(newcomer.Status.Conditions, berthv1.ConditionReady)
		if ready == nil || ready.Reason != "AllocationPaused" {
			return fmt.Errorf("its status is %+v", newcomer.Status)
		}
		return nil
	})
	c.applyInOrder(m.namespace, reservations[late:late+1])
	resume()

	after := m.awaitOwnersServed(len(owners) + 1)
	if got := after["claim newcomer"]; got != "198.18.0.70" {
		t.Errorf("the newcomer got %s; if a fresh start does not begin with the lower half, this test proves nothing", got)
	}
	delete(after, "claim newcomer")
	if !maps.Equal(after, before) {
		t.Errorf("the addresses were %v, and are %v", before, after)
	}
}

func (c *cluster) applyInOrder(namespace string, documents []string) {
	c.t.Helper()
	path := filepath.Join(c.t.TempDir(), "manifests.yaml")
	// Without the first marker, kubectl takes a file that starts with a brace for JSON.
	must(c.t, os.WriteFile(path, []byte("---\n"+strings.Join(documents, "\n---\n")), 0o600))
	c.kubectl("apply", "--namespace", namespace, "-f", path)
}

// awaitOwnersServed waits for so many claims and Services to answer at every address in their status, and returns those addresses.
func (m *team) awaitOwnersServed(count int) map[string]string {
	m.t.Helper()
	var joined map[string]string
	eventually(m.t, "every claim and Service to be served", func() error {
		joined = map[string]string{}
		for owner, addresses := range m.ownedAddresses() {
			for _, address := range addresses {
				if _, err := get(netip.MustParseAddr(address), "http://restore.test/").echo(); err != nil {
					return fmt.Errorf("%s: %w", owner, err)
				}
			}
			if strings.HasSuffix(owner, "dual") == (len(addresses) == 2) {
				joined[owner] = strings.Join(addresses, " ")
			}
		}
		if len(joined) != count {
			return fmt.Errorf("only these have their addresses: %v", joined)
		}
		return nil
	})
	return joined
}

func (m *team) ownedAddresses() map[string][]string {
	m.t.Helper()
	var claims berthv1.LoadBalancerClaimList
	var services corev1.ServiceList
	must(m.t, m.List(m.t.Context(), &claims, client.InNamespace(m.namespace)))
	must(m.t, m.List(m.t.Context(), &services, client.InNamespace(m.namespace)))
	owned := map[string][]string{}
	for _, claim := range claims.Items {
		if meta.IsStatusConditionTrue(claim.Status.Conditions, berthv1.ConditionReady) {
			owned["claim "+claim.Name] = claim.Status.Addresses
		}
	}
	for _, service := range services.Items {
		for _, entry := range service.Status.LoadBalancer.Ingress {
			owned["Service "+service.Name] = append(owned["Service "+service.Name], entry.IP)
		}
	}
	return owned
}
