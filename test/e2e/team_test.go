//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// team is a tenant. Its client has one of the standard roles in its own namespace, and nothing else.
type team struct {
	client.WithWatch
	t         *testing.T
	namespace string
	token     string
}

// newTeam makes a namespace whose name starts with prefix, and deletes it when the test ends.
func (c *cluster) newTeam(prefix, role string) *team {
	c.t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: prefix + "-"}}
	must(c.t, c.Create(c.t.Context(), namespace))
	c.deleteAtEnd(namespace)
	return c.join(namespace.Name, role)
}

func (c *cluster) join(namespace, role string) *team {
	c.t.Helper()
	ctx := c.t.Context()
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: role}}
	must(c.t, c.Create(ctx, account))
	must(c.t, c.Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: role},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: role}},
	}))
	token := &authenticationv1.TokenRequest{}
	must(c.t, c.SubResource("token").Create(ctx, account, token))
	config := rest.AnonymousClientConfig(c.config)
	config.BearerToken = token.Status.Token

	m := &team{WithWatch: newClient(c.t, config), t: c.t, namespace: namespace, token: config.BearerToken}
	eventually(c.t, "the role "+role+" to cover claims", func() error {
		return m.List(ctx, &berthv1.LoadBalancerClaimList{}, client.InNamespace(namespace))
	})
	return m
}

func (c *cluster) deleteAtEnd(object client.Object) {
	c.t.Cleanup(func() {
		c.dumpIfFailed()
		if err := client.IgnoreNotFound(c.Delete(context.Background(), object)); err != nil {
			c.t.Errorf("deleting %s: %v", object.GetName(), err)
		}
	})
}

func (m *team) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: m.namespace, Name: name}
}

func (m *team) create(object client.Object) {
	m.t.Helper()
	must(m.t, m.Create(m.t.Context(), object))
}

func (m *team) refresh(object client.Object) {
	m.t.Helper()
	must(m.t, m.Get(m.t.Context(), client.ObjectKeyFromObject(object), object))
}

// edit patches what change does to the object, so that it cannot conflict with a status write.
func (m *team) edit(object client.Object, change func()) {
	m.t.Helper()
	before := object.DeepCopyObject().(client.Object)
	change()
	must(m.t, m.Patch(m.t.Context(), object, client.MergeFrom(before)))
}

func (m *team) claim(name string, settings berthv1.Settings) *berthv1.LoadBalancerClaim {
	m.t.Helper()
	return m.claimOf("", name, settings)
}

// awaitCondition updates claim, and returns as soon as the condition holds for its latest spec.
// It watches, since a poll would hide a condition that comes too early.
func (m *team) awaitCondition(claim *berthv1.LoadBalancerClaim, kind string, status metav1.ConditionStatus) {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), patience)
	defer cancel()
	generation := claim.Generation
	watcher, err := m.Watch(ctx, &berthv1.LoadBalancerClaimList{}, client.InNamespace(m.namespace),
		client.MatchingFields{"metadata.name": claim.Name}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	must(m.t, err)
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		seen, ok := event.Object.(*berthv1.LoadBalancerClaim)
		if !ok {
			break
		}
		seen.DeepCopyInto(claim)
		if seen.Status.ObservedGeneration >= generation && meta.IsStatusConditionPresentAndEqual(seen.Status.Conditions, kind, status) {
			return
		}
	}
	m.t.Fatalf("claim %s/%s did not get %s=%s; its status is %+v", m.namespace, claim.Name, kind, status, claim.Status)
}

// awaitReady returns the claim's address.
func (m *team) awaitReady(claim *berthv1.LoadBalancerClaim) netip.Addr {
	m.t.Helper()
	m.awaitCondition(claim, berthv1.ConditionReady, metav1.ConditionTrue)
	if len(claim.Status.Addresses) == 0 {
		m.t.Fatalf("claim %s/%s is ready with no address", m.namespace, claim.Name)
	}
	address, err := netip.ParseAddr(claim.Status.Addresses[0])
	must(m.t, err)
	return address
}

func (m *team) claimOf(class, name string, settings berthv1.Settings) *berthv1.LoadBalancerClaim {
	m.t.Helper()
	claim := &berthv1.LoadBalancerClaim{ObjectMeta: m.named(name), Spec: berthv1.LoadBalancerClaimSpec{ClassName: class, Settings: settings}}
	m.create(claim)
	return claim
}

func (m *team) awaitMessage(claim *berthv1.LoadBalancerClaim, kind string, parts ...string) {
	m.t.Helper()
	eventually(m.t, fmt.Sprintf("%s to say %q", kind, parts), func() error {
		m.refresh(claim)
		condition := meta.FindStatusCondition(claim.Status.Conditions, kind)
		if condition == nil || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(condition.Message, part) }) {
			return fmt.Errorf("the status is %+v", claim.Status)
		}
		return nil
	})
}
