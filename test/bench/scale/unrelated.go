//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/test/bench/rig"
)

const (
	unrelatedTarget = 0.10
	// One Secret in certificateShare is a certificate, which an Ingress could come to name.
	certificateShare = 10
)

// measureUnrelated measures how much memory unrelated Secrets and pods cost the operator.
// It removes the operator's limits, because a limit makes the garbage collector hide the growth.
func (b *bench) measureUnrelated(ctx context.Context) error {
	if err := b.restartOperators(ctx, nil, freeOperators); err != nil {
		return err
	}
	if err := b.ensureTenants(ctx); err != nil {
		return err
	}
	without, err := b.peaksOfStarts(ctx, "without them")
	if err != nil {
		return err
	}
	var namespaces []string
	for _, s := range b.tenants {
		namespaces = append(namespaces, s.claim.Namespace)
	}
	if err := createUnrelated(ctx, b, namespaces, b.unrelated); err != nil {
		return err
	}
	b.Progress("%d Secrets and %[1]d pods exist in the tenants' namespaces", b.unrelated)
	running, err := b.tryChanges(ctx, "having seen them arrive")
	if err != nil {
		return err
	}
	with, err := b.peaksOfStarts(ctx, "with them")
	if err != nil {
		return err
	}
	fmt.Println()
	for _, each := range []struct {
		what          string
		before, after size
	}{
		{"the peak RSS of a running operator", without[len(without)-1], running},
		{"the median peak RSS of a new operator", rig.Median(without), rig.Median(with)},
	} {
		added := float64(each.after)/float64(each.before) - 1
		b.judge(added < unrelatedTarget, "%d unrelated Secrets and as many pods take %s from %s to %s, %+.1f%%; the target is under %.0f%%",
			b.unrelated, each.what, each.before, each.after, 100*added, 100*unrelatedTarget)
	}
	return nil
}

func (b *bench) peaksOfStarts(ctx context.Context, when string) ([]size, error) {
	var peaks []size
	for start := range b.starts {
		if err := b.restartOperators(ctx, b.tenants[0]); err != nil {
			return nil, err
		}
		peak, err := b.tryChanges(ctx, fmt.Sprintf("start %d %s", start+1, when))
		if err != nil {
			return nil, err
		}
		peaks = append(peaks, peak)
	}
	return peaks, nil
}

// createUnrelated makes Secrets that nothing names, and pods that no scheduler takes.
func createUnrelated(ctx context.Context, api client.Client, namespaces []string, count int) error {
	keyPair, err := newKeyPair()
	if err != nil {
		return err
	}
	return inParallel(ctx, count, func(ctx context.Context, i int) error {
		name := fmt.Sprint("unrelated-", i)
		meta := metav1.ObjectMeta{Namespace: namespaces[i%len(namespaces)], Name: name, Labels: map[string]string{"app": name}}
		secret := &corev1.Secret{ObjectMeta: *meta.DeepCopy(), Data: map[string][]byte{"settings": make([]byte, 1024)}}
		_, _ = rand.Read(secret.Data["settings"]) // It never fails.
		if i%certificateShare == 0 {
			secret.Type, secret.Data = corev1.SecretTypeTLS, keyPair()
		}
		return createAll(ctx, api, secret, &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
			SchedulerName:                "none",
			AutomountServiceAccountToken: new(false),
			Containers:                   []corev1.Container{{Name: "app", Image: "lab.test/pause:1"}},
		}})
	})
}

// newKeyPair makes one self-signed certificate with RSA 2048, the commonest kind, and returns a maker of copies.
func newKeyPair() (func() map[string][]byte, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{DNSNames: []string{"unrelated.bench.test"}, NotBefore: time.Now(), NotAfter: time.Now().AddDate(0, 3, 0)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return func() map[string][]byte {
		return map[string][]byte{
			corev1.TLSCertKey:       pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
			corev1.TLSPrivateKeyKey: pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}),
		}
	}, err
}
