package apiserver

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func connect(t *testing.T, server Server) client.Client {
	t.Helper()
	api, err := client.New(server.Admin, client.Options{})
	must(t, err)
	return api
}

func TestATestSeesNothingOfTheLastOne(t *testing.T) {
	var pool Pool
	t.Cleanup(func() { must(t, pool.Stop()) })
	prepared := func() *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "prepared"}}
	}
	starts := 0
	prepare := func(t *testing.T, server Server) {
		starts++
		must(t, connect(t, server).Create(t.Context(), prepared()))
	}
	// Creating these fails if one is left from an earlier step, or if its namespace is still being deleted.
	addObjects := func(t *testing.T, api client.Client) {
		held := metav1.ObjectMeta{Namespace: "shop", Name: "held", Finalizers: []string{"example.test/hold"}}
		for _, object := range []client.Object{
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}},
			&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node1"}},
			&corev1.Pod{ObjectMeta: held, Spec: corev1.PodSpec{NodeName: "node1", Containers: []corev1.Container{{Name: "main", Image: "image:1"}}}},
			&corev1.Service{ObjectMeta: held, Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeNodePort, ClusterIP: "10.96.0.99", Ports: []corev1.ServicePort{{Port: 80, NodePort: 30080}},
			}},
		} {
			must(t, api.Create(t.Context(), object))
		}
	}
	editPrepared := func(t *testing.T, api client.Client) {
		edited := prepared()
		edited.Data = map[string]string{"left": "behind"}
		must(t, api.Update(t.Context(), edited))
	}
	addQuota := func(t *testing.T, api client.Client) {
		must(t, api.Create(t.Context(), &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "quota"}}))
	}

	for _, step := range []struct {
		name       string
		act        func(*testing.T, client.Client)
		wantStarts int
	}{
		{"the first test starts a server", addObjects, 1},
		{"added objects are deleted", addObjects, 1},
		{"a prepared object is edited", editPrepared, 1},
		{"an edit costs the server", addQuota, 2},
		{"a quota costs the server", addObjects, 3},
	} {
		t.Run(step.name, func(t *testing.T) {
			step.act(t, connect(t, pool.Borrow(t, prepare)))
			if starts != step.wantStarts {
				t.Errorf("%d servers were started, want %d", starts, step.wantStarts)
			}
		})
	}
}
