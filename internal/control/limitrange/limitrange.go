// Package limitrange fits a container's CPU and memory to the LimitRanges of its namespace, so that Kubernetes admits the pod
// and changes nothing in it. It is pure. It is for pods of one container, or whose init containers have the same resources.
package limitrange

import (
	"fmt"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// leastCPULimit is in thousandths. Under a low ratio a request is raised to allow this limit, since a smaller one throttles at once.
const leastCPULimit = 200

// Range is what some LimitRanges allow of one resource.
type Range struct {
	name                          corev1.ResourceName
	min, max, defaultLimit, ratio rule
}

// rule is the strictest value that some LimitRange states. Its amount is nil if none does.
type rule struct {
	amount     *resource.Quantity
	limitRange string
}

// Amounts are a container's request and limit of one resource.
type Amounts struct {
	Request resource.Quantity
	// Limit is nil for none.
	Limit *resource.Quantity
	// RequestStated and LimitStated mark what a user wrote, which Fit leaves as it is.
	RequestStated, LimitStated bool
}

// Of reads the rules for containers and for pods.
func Of(ranges []*corev1.LimitRange, name corev1.ResourceName) Range {
	const lower, higher = -1, 1
	r := Range{name: name}
	for _, each := range ranges {
		tighten := func(current *rule, amounts corev1.ResourceList, stricter int) {
			amount, stated := amounts[name]
			if stated && (current.amount == nil || amount.Cmp(*current.amount) == stricter) {
				*current = rule{&amount, each.Name}
			}
		}
		for _, item := range each.Spec.Limits {
			if item.Type == corev1.LimitTypeContainer || item.Type == corev1.LimitTypePod {
				tighten(&r.min, item.Min, higher)
				tighten(&r.max, item.Max, lower)
				tighten(&r.defaultLimit, item.Default, lower)
				tighten(&r.ratio, item.MaxLimitRequestRatio, lower)
			}
		}
	}
	return r
}

// Default is the limit that a container gets if it states none, or nil.
func (r Range) Default() *resource.Quantity { return r.defaultLimit.amount }

// Max is the highest limit that is allowed, or nil.
func (r Range) Max() *resource.Quantity { return r.max.amount }

// Fit moves the amounts that no user stated into the range. Check says whether that was enough.
func (r Range) Fit(a Amounts) Amounts {
	if !a.RequestStated {
		a.Request = r.fitRequest(a.Request)
	}
	if a.LimitStated {
		return a
	}
	if a.Limit == nil {
		a.Limit = r.Default()
	}
	a.Limit = Lowest(a.Limit, r.Max(), r.limitFor(a.Request))
	if a.Limit != nil {
		a.Limit = Highest(a.Limit, &a.Request)
	}
	return a
}

func (r Range) fitRequest(request resource.Quantity) resource.Quantity {
	fitted := Highest(&request, r.min.amount)
	if r.ratio.amount != nil && r.name == corev1.ResourceCPU {
		needed := math.Ceil(leastCPULimit / max(r.ratio.amount.AsApproximateFloat64(), 1))
		fitted = Highest(fitted, resource.NewMilliQuantity(int64(needed), resource.DecimalSI))
	}
	return *Lowest(fitted, r.Max())
}

// limitFor is the highest limit that the ratio allows, in whole millicores or bytes, or nil.
func (r Range) limitFor(request resource.Quantity) *resource.Quantity {
	if r.ratio.amount == nil {
		return nil
	}
	build := func(units int64) *resource.Quantity { return resource.NewQuantity(units, resource.BinarySI) }
	exact := request.AsApproximateFloat64() * r.ratio.amount.AsApproximateFloat64()
	if r.name == corev1.ResourceCPU {
		build = func(units int64) *resource.Quantity { return resource.NewMilliQuantity(units, resource.DecimalSI) }
		exact *= 1000
	}
	const beyondAnyNode = 1e15
	units := int64(math.Round(min(exact, beyondAnyNode)))
	if r.exceedsRatio(request, *build(units)) {
		units--
	}
	return build(units)
}

// exceedsRatio rounds as the API server does, which finds 55m more than 1.1 times 50m.
func (r Range) exceedsRatio(request, limit resource.Quantity) bool {
	return float64(limit.MilliValue())/float64(request.MilliValue())*1000 > float64(r.ratio.amount.MilliValue())
}

// Check says why Kubernetes would refuse amounts that Fit returned.
func (r Range) Check(a Amounts) error {
	switch {
	case r.min.amount != nil && a.Request.Cmp(*r.min.amount) < 0:
		return fmt.Errorf("the %s request %s is below the minimum of %s in LimitRange %s", r.name, &a.Request, r.min.amount, r.min.limitRange)
	case r.max.amount != nil && a.Limit.Cmp(*r.max.amount) > 0:
		return fmt.Errorf("the %s limit %s is above the maximum of %s in LimitRange %s", r.name, a.Limit, r.max.amount, r.max.limitRange)
	case r.ratio.amount != nil && (a.Request.IsZero() || r.exceedsRatio(a.Request, *a.Limit)):
		return fmt.Errorf("the %s limit %s is more than %s times the request %s, which is the most that LimitRange %s allows",
			r.name, a.Limit, r.ratio.amount, &a.Request, r.ratio.limitRange)
	}
	return nil
}

// Lowest is the lowest of the amounts that are not nil, or nil.
func Lowest(amounts ...*resource.Quantity) *resource.Quantity { return extreme(amounts, -1) }

// Highest is the highest of the amounts that are not nil, or nil.
func Highest(amounts ...*resource.Quantity) *resource.Quantity { return extreme(amounts, 1) }

// extreme returns a copy, so that a request and a limit never share memory.
func extreme(amounts []*resource.Quantity, direction int) *resource.Quantity {
	var found *resource.Quantity
	for _, each := range amounts {
		if each == nil {
			continue
		}
		amount := each.DeepCopy()
		if found == nil || amount.Cmp(*found) == direction {
			found = &amount
		}
	}
	return found
}
