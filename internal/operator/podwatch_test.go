package operator_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/cluster/cache"
)

// The nodes' capacity limits how many pods have an IP. Nothing limits how many pods a team leaves pending.
func TestAPodWithNoAddressIsNotKept(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.addTeam(t, "shop", "192.0.2.1")
	for name, address := range map[string]string{"pending": "", "started": "198.51.100.3"} {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "image:1"}}},
		}
		must(t, c.Create(t.Context(), pod))
		pod.Status.PodIP = address
		must(t, c.Status().Update(t.Context(), pod))
	}
	api, err := client.NewWithWatch(c.admin, client.Options{Scheme: cache.NewScheme()})
	must(t, err)
	snap, err := cache.Read(t.Context(), api, berthSystem)
	must(t, err)
	if len(snap.PodAddresses) != 1 || snap.PodAddresses[0].Name != "started" {
		t.Errorf("the cache keeps %d pods, want only the one that has an address", len(snap.PodAddresses))
	}
}
