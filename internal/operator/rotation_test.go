package operator_test

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/cli/rotation"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator"
	"github.com/berth-lb/berth/internal/operator/clusterkeys"
)

func expectRefusal(t *testing.T, source feed.Source, want string) {
	t.Helper()
	err := feed.NewReceiver(feed.ReceiverOptions{
		Source: func() (feed.Source, error) { return source, nil },
		Apply:  func(*feed.Edition) error { panic("an unauthorized client got a document") },
	}).RunOnce(t.Context())
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func (c *cluster) readKeyRing(t *testing.T) clusterkeys.Ring {
	t.Helper()
	ring, err := clusterkeys.Parse(await[corev1.Secret](t, c, berthSystem, children.FeedName, nil).Data)
	must(t, err)
	return ring
}

// mountedSpeaker is a feed receiver whose volume is refreshed only when the test says so.
type mountedSpeaker struct {
	pod    *corev1.Pod
	folder string
	keys   atomic.Pointer[speakerapi.Cluster]
}

func (c *cluster) startSpeaker(t *testing.T, name string, on replica) *mountedSpeaker {
	s := &mountedSpeaker{folder: t.TempDir()}
	s.pod = c.runPod(t, name, "berth-speaker", "192.0.2.111", map[string]string{children.LabelComponent: "speaker"})
	source, err := c.sourceFor(t, s.pod, mount.Audience, on.feedAddress)()
	must(t, err)
	must(t, os.WriteFile(filepath.Join(s.folder, mount.AddressFile), []byte(source.Address), 0o600))
	must(t, os.WriteFile(filepath.Join(s.folder, mount.TokenFile), source.Token, 0o600))
	s.refresh(t, c)
	var follower *feed.Receiver
	follower = feed.NewReceiver(feed.ReceiverOptions{
		Logger: slog.New(slog.DiscardHandler), Source: feed.SourceFromDir(s.folder),
		Apply: func(document *feed.Edition) error {
			config, err := feed.DecodeConfig(document)
			s.keys.Store(&config.Cluster)
			follower.ReportHeartbeatKeys(config.Cluster)
			return err
		},
	})
	runInBackground(t, follower.Run)
	eventually(t, func() error {
		if s.keys.Load() == nil {
			return errors.New("the speaker has no config")
		}
		return nil
	})
	return s
}

func (s *mountedSpeaker) refresh(t *testing.T, c *cluster) {
	certificates := await[corev1.ConfigMap](t, c, berthSystem, children.FeedName, nil).Data[mount.CAFile]
	must(t, os.WriteFile(filepath.Join(s.folder, "next"), []byte(certificates), 0o600))
	must(t, os.Rename(filepath.Join(s.folder, "next"), filepath.Join(s.folder, mount.CAFile)))
}

// rotateKeys runs `berth rotate-keys` until it ends, or until interrupt returns true for a line of its progress.
// It returns the command's output together with its error.
func (c *cluster) rotateKeys(
	t *testing.T, replicas map[string]replica, interrupt func(line string) bool, without ...string,
) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), rotationTimeout)
	defer cancel()
	var told strings.Builder
	run := rotation.Rotation{
		API: c.Client, Namespace: berthSystem, WithoutNodes: without,
		Ask: func(_ context.Context, pod *corev1.Pod, _ int32, path, token string) ([]byte, error) {
			response := getWithToken(replicas[pod.Name].metrics, path, token)
			if response.Code != http.StatusOK {
				return nil, fmt.Errorf("status %d", response.Code)
			}
			return response.Body.Bytes(), nil
		},
		Report: func(line string) { told.WriteString(line + "\n") },
		Progress: func(line string) {
			if interrupt(line) {
				cancel()
			}
		},
	}
	err := run.Run(ctx)
	return fmt.Sprintln(told.String(), err), err
}

const rotationTimeout = 3 * time.Minute

func TestKeysRotateOnlyOnceEveryPodHasLoadedThem(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	leader := c.startOperator(t, operator.Options{Name: "leader", Lead: alwaysLead}, nil)
	_, port, _ := net.SplitHostPort(leader.feedAddress)
	replicas := map[string]replica{"leader": leader, "follower": c.startOperator(t, operator.Options{
		Name: "follower", FeedListener: listen(t, net.JoinHostPort(secondLoopback(), port)),
		Lead: neverLead,
	}, nil)}
	for name, ip := range map[string]string{"leader": "127.0.0.1", "follower": secondLoopback()} {
		pod := c.runPod(t, name, "berth-operator", ip, map[string]string{children.LabelComponent: "operator"})
		running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: running}}
		must(t, c.Status().Update(t.Context(), pod))
	}
	speaker, stolen := c.startSpeaker(t, "speaker", replicas["follower"]), c.startSpeaker(t, "stolen", leader)
	old, oldToken := c.readKeyRing(t), c.metricsToken(t)
	expectTold := func(told string, texts ...string) {
		t.Helper()
		for _, text := range texts {
			if !strings.Contains(told, text) {
				t.Fatalf("the admin was not told %q, but:\n%s", text, told)
			}
		}
	}
	says := func(text string) func(string) bool {
		return func(line string) bool { return strings.Contains(line, text) }
	}

	t.Log("a node that is down keeps the rotation from beginning")
	c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: node3}")
	told, _ := c.rotateKeys(t, replicas, says("waiting: node node3"))
	expectTold(told, "no key was changed", "node node3 is not Ready", "second holder", "--without-node node3")
	if c.readKeyRing(t).Stage != clusterkeys.Idle {
		t.Fatal("it began")
	}

	t.Log("a kubelet that has not refreshed the ConfigMap holds up the first stage")
	must(t, c.Delete(t.Context(), stolen.pod, client.GracePeriodSeconds(0)))
	eventually(t, func() error {
		source, err := feed.SourceFromDir(stolen.folder)()
		must(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		err = feed.NewReceiver(feed.ReceiverOptions{
			Source: func() (feed.Source, error) { return source, nil },
			Apply: func(*feed.Edition) error {
				cancel()
				return nil
			},
		}).RunOnce(ctx)
		if ctx.Err() != nil || err == nil {
			return errors.New("the deleted pod's token is still good")
		}
		return nil
	})
	told, _ = c.rotateKeys(t, replicas, says("waiting: pod speaker on node node1 waits for its kubelet"), "node3")
	expectTold(told, "warning: not waiting for node node3", "stopped at \"stage 1 of 3", "waits for its kubelet")
	if ring := c.readKeyRing(t); ring.Stage != clusterkeys.Trust || string(speaker.keys.Load().Key) != string(old.InUse.Heartbeat) {
		t.Fatalf("at stage %q the speaker already signs with another key", ring.Stage)
	}

	t.Log("a second run finishes it")
	refreshAndGoOn := func(string) bool {
		speaker.refresh(t, c)
		return false
	}
	told, err := c.rotateKeys(t, replicas, refreshAndGoOn, "node3")
	must(t, err)
	expectTold(told, "continuing", "stage 2 of 3", "stage 3 of 3", "node node3 was left out")
	ring, keys := c.readKeyRing(t), speaker.keys.Load()
	if ring.Stage != clusterkeys.Idle || keys.ID != old.ClusterID || keys.OtherKey != nil || string(keys.Key) == string(old.InUse.Heartbeat) {
		t.Errorf("at stage %q the speaker has the old key, or another cluster's ID", ring.Stage)
	}
	if keys := stolen.keys.Load(); keys.OtherKey != nil || string(keys.Key) != string(old.InUse.Heartbeat) {
		t.Error("the deleted pod was sent the new key")
	}
	oldRoots := x509.NewCertPool()
	oldRoots.AppendCertsFromPEM(old.Certificates())
	source, err := feed.SourceFromDir(speaker.folder)()
	must(t, err)
	if source.CAFingerprint != feed.CertificatesFingerprint(ring.InUse.Certificate) {
		t.Error("the speaker trusts more than the new certificate")
	}
	for _, each := range replicas {
		awaitStatus(t, each.metrics, "/metrics", c.metricsToken(t), http.StatusOK)
		if got := getWithToken(each.metrics, "/metrics", oldToken); got.Code != http.StatusUnauthorized {
			t.Errorf("the old metrics token got %d", got.Code)
		}
		withOldToken := feed.Source{Address: each.feedAddress, CA: source.CA, Token: old.InUse.ReplicaToken()}
		expectRefusal(t, withOldToken, "not a valid ServiceAccount token")
		expectRefusal(t, feed.Source{Address: each.feedAddress, CA: oldRoots, Token: source.Token}, "unknown authority")
	}
}
