//go:build e2e

package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/test/onlab"
)

// These are the three commonest ways to lose a holder. TestServiceReturnsAfter has them too, among many more.
func TestTheStandbyTakesOverAfter(t *testing.T) {
	b := withBerth(t).newAppUnderLoad("takeover", 59)
	b.repairAtEnd()
	b.step("a killed proxy", killedProxy)
	b.step("a pulled cable", pulledCable)
	b.step("a power cut", powerCut)
}

func killedProxy(b *appUnderLoad) {
	holder, began := b.holder(), time.Now()
	b.kill(b.podOn(holder, b.proxies(b.web)))
	b.awaitServiceFrom(otherProxyNode(holder))
	b.awaitMoveReported(began, otherProxyNode(holder), holder+" lost its proxy")
	b.awaitRestart(holder, began, func() []corev1.Pod { return b.proxies(b.web) })
	b.awaitHealthy()
}

func (b *appUnderLoad) awaitRestart(node string, since time.Time, among func() []corev1.Pod) {
	b.t.Helper()
	eventually(b.t, "the container to start again", func() error { return onlab.CheckRunning(b.podOn(node, among()), since) })
}

func pulledCable(b *appUnderLoad) {
	holder, began := b.holder(), time.Now()
	b.setCable(holder, "down")
	b.awaitServiceFrom(otherProxyNode(holder))
	b.awaitMoveReported(began, otherProxyNode(holder), holder+" went silent")
	b.expectUnnoticed(func() {
		b.setCable(holder, "up")
		b.awaitHealthy()
	})
}

func powerCut(b *appUnderLoad) {
	holder, began := b.holder(), time.Now()
	b.lab("poweroff", holder)
	b.awaitServiceFrom(otherProxyNode(holder))
	b.awaitMoveReported(began, otherProxyNode(holder), holder+" went silent")
	b.expectUnnoticed(func() { b.awaitHealthyAfterBoot(b.powerOn(holder), holder) })
}
