package operator

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/reference"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/status"
)

// emit writes one event on a namespaced object. It does not use client-go's
// recorder, whose rate limit per object would drop the event that matters.
// A failure is only logged, since status tells the same story.
func (p *pass) emit(ctx context.Context, about client.Object, kind, reason, message string) {
	ctx, done := p.writes.begin(ctx)
	defer done()
	ref, err := reference.GetReference(p.api.Scheme(), about)
	if err == nil {
		now := metav1.Now()
		err = p.api.Create(ctx, &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{GenerateName: about.GetName() + "-", Namespace: about.GetNamespace()},
			InvolvedObject: *ref, Type: kind, Reason: reason, Message: status.Clip(message),
			Source: corev1.EventSource{Component: cache.FieldManager}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
		})
	}
	p.options.Logger.Info(message, "object", idOf(about).String(), "reason", reason)
	if err != nil {
		p.options.Logger.Debug("cannot write an event", "object", idOf(about).String(), "error", err)
	}
}

func (p *pass) announceHolders(ctx context.Context, about client.Object, earlier, next []berthv1.Holder) {
	for _, holder := range next {
		if slices.ContainsFunc(earlier, func(was berthv1.Holder) bool { return was.Address == holder.Address && was.Node == holder.Node }) {
			continue
		}
		message := fmt.Sprintf("node %s holds address %s on %s", holder.Node, holder.Address, holder.Interface)
		if holder.Reason != "" {
			message += ": " + holder.Reason
		}
		p.emit(ctx, about, corev1.EventTypeNormal, "HolderChanged", message)
	}
}

// announceLeftOut warns of the nodes that were meant to serve and newly cannot.
func (p *pass) announceLeftOut(ctx context.Context, about client.Object, earlier, next []berthv1.Node) {
	for _, node := range next {
		known := slices.ContainsFunc(earlier, func(was berthv1.Node) bool { return was.Name == node.Name && was.Reason == node.Reason })
		if !known && (node.Reason == children.ReasonPortTaken || node.Reason == children.ReasonLinkDown || node.Reason == status.ReasonNodeSilent) {
			p.emit(ctx, about, corev1.EventTypeWarning, node.Reason, node.Message)
		}
	}
}

func (p *pass) announceBlockage(ctx context.Context, about client.Object, earlier, next []metav1.Condition) {
	was, is := meta.FindStatusCondition(earlier, berthv1.ConditionHighlyAvailable), meta.FindStatusCondition(next, berthv1.ConditionHighlyAvailable)
	if is != nil && is.Reason == status.ReasonBlocked && (was == nil || was.Reason != is.Reason) {
		p.emit(ctx, about, corev1.EventTypeWarning, is.Reason, is.Message)
	}
}

func (p *pass) announceStall(ctx context.Context, about client.Object, was, is *metav1.Condition) {
	if is != nil && (was == nil || was.Reason != is.Reason || was.ObservedGeneration != is.ObservedGeneration) {
		p.emit(ctx, about, corev1.EventTypeWarning, is.Reason, is.Message)
	}
}

type faultID struct {
	object          types.UID
	reason, message string
}

// announceFaults tells each author of a fault once, and again only if it comes back after being mended.
func (p *pass) announceFaults(ctx context.Context) {
	objects := map[string]map[types.NamespacedName]client.Object{objectref.Ingress: {}, objectref.Claim: {}}
	for _, fault := range p.faults {
		objects[fault.Object.Kind][fault.Object.Key()] = nil
	}
	lookUp(objects[objectref.Ingress], p.view.Ingresses)
	lookUp(objects[objectref.Claim], p.view.Claims)
	announced, budget := map[faultID]bool{}, p.writeBudget()
	announce := func(about client.Object, reason, message string) {
		id := faultID{about.GetUID(), reason, message}
		if !p.memory.announced[id] && !announced[id] {
			if budget == 0 {
				p.againIn(0)
				return
			}
			budget--
			p.emit(ctx, about, corev1.EventTypeWarning, reason, message)
		}
		announced[id] = true
	}
	for _, fault := range p.faults {
		// A Gateway's load balancer has no stored claim, and the Gateway's status tells of its faults.
		if about := objects[fault.Object.Kind][fault.Object.Key()]; about != nil {
			announce(about, fault.Reason, fault.Message())
		}
	}
	for route, refusal := range p.view.Gateways.RefusedHosts() {
		announce(route.(client.Object), refusal.Reason, refusal.Message())
	}
	p.memory.announced = announced
}

// lookUp fills in the objects for the keys that wanted has.
func lookUp[P client.Object](wanted map[types.NamespacedName]client.Object, objects []P) {
	if len(wanted) == 0 {
		return
	}
	for _, object := range objects {
		key := client.ObjectKeyFromObject(object)
		if _, isWanted := wanted[key]; isWanted {
			wanted[key] = object
		}
	}
}
