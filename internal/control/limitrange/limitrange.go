// Package limitrange fits a container's CPU and memory to the LimitRanges of its namespace, so that Kubernetes admits
// the pod without changing it. Package plan uses it for proxies, and `berth install` uses it for Berth's own pods.
//
// Call [Of] for one resource, and then [Range.Fit] and [Range.Check]. The package does no I/O. It assumes that a pod
// has one container, and that any init container has the same resources. All of the code is in limitrange.go.
package limitrange

import (
	"fmt"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// minUsefulCPULimit is in millicores. A container with a lower limit is throttled at once.
// If a maxLimitRequestRatio would force a lower limit, Fit raises the default request instead.
const minUsefulCPULimit = 200

// lower and higher are what x.Cmp(y) returns if the Quantity x is lower or higher than y.
const lower, higher = -1, 1

// Range is what a namespace's LimitRanges together allow for one resource, such as cpu.
type Range struct {
	name                          corev1.ResourceName
	min, max, defaultLimit, ratio rule
}

// rule is the strictest value of one LimitRange field, such as max.
type rule struct {
	// amount is nil if no LimitRange sets the field.
	amount *resource.Quantity
	// limitRange names the LimitRange that sets the amount.
	limitRange string
}

// Amounts are a container's request and limit of one resource.
type Amounts struct {
	Request resource.Quantity
	// Limit is nil if the container has no limit.
	Limit *resource.Quantity
	// RequestStated and LimitStated are true for an amount that a user wrote. Fit changes only the other amounts.
	RequestStated, LimitStated bool
}

// Of returns the Range of one resource. It combines the LimitRanges' rules for containers and their rules for pods.
func Of(ranges []*corev1.LimitRange, name corev1.ResourceName) Range {
	r := Range{name: name}
	for _, each := range ranges {
		// tighten replaces a rule if this LimitRange is stricter. The argument stricter is the constant lower
		// or higher, and says which direction is the stricter one.
		tighten := func(current *rule, amounts corev1.ResourceList, stricter int) {
			amount, stated := amounts[name]
			if stated && (current.amount == nil || amount.Cmp(*current.amount) == stricter) {
				*current = rule{amount: &amount, limitRange: each.Name}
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

// Default returns the limit that a container gets if it sets none. It returns nil if there is no default.
func (r Range) Default() *resource.Quantity { return r.defaultLimit.amount }

// Max returns the highest allowed limit. It returns nil if there is no maximum.
func (r Range) Max() *resource.Quantity { return r.max.amount }

// Fit moves the amounts that no user wrote into the range. The result may still be outside the range, which Check finds.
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
	a.Limit = Lowest(a.Limit, r.Max(), r.maxLimitByRatio(a.Request))
	if a.Limit != nil {
		a.Limit = Highest(a.Limit, &a.Request)
	}
	return a
}

// fitRequest raises a default request to the minimum, and to what minUsefulCPULimit needs. It never exceeds the maximum.
func (r Range) fitRequest(request resource.Quantity) resource.Quantity {
	fitted := Highest(&request, r.min.amount)
	if r.ratio.amount != nil && r.name == corev1.ResourceCPU {
		needed := math.Ceil(minUsefulCPULimit / max(r.ratio.amount.AsApproximateFloat64(), 1))
		fitted = Highest(fitted, resource.NewMilliQuantity(int64(needed), resource.DecimalSI))
	}
	return *Lowest(fitted, r.Max())
}

// maxLimitByRatio returns the highest limit that maxLimitRequestRatio allows for a request, in whole millicores or bytes.
// It returns nil if no LimitRange sets a ratio.
func (r Range) maxLimitByRatio(request resource.Quantity) *resource.Quantity {
	if r.ratio.amount == nil {
		return nil
	}
	toQuantity := func(units int64) *resource.Quantity { return resource.NewQuantity(units, resource.BinarySI) }
	exact := request.AsApproximateFloat64() * r.ratio.amount.AsApproximateFloat64()
	if r.name == corev1.ResourceCPU {
		toQuantity = func(units int64) *resource.Quantity { return resource.NewMilliQuantity(units, resource.DecimalSI) }
		exact *= 1000
	}
	const maxUnits = 1e15 // This is more than any node has, and fits an int64.
	units := int64(math.Round(min(exact, maxUnits)))
	// Rounding may have gone just past what the API server allows.
	if r.exceedsRatio(request, *toQuantity(units)) {
		units--
	}
	return toQuantity(units)
}

// exceedsRatio reports whether the limit is too high for the request. It uses the same floating-point arithmetic as the
// API server, which refuses a limit of 55m for a request of 50m at a ratio of 1.1.
func (r Range) exceedsRatio(request, limit resource.Quantity) bool {
	return float64(limit.MilliValue())/float64(request.MilliValue())*1000 > float64(r.ratio.amount.MilliValue())
}

// Check returns an error if Kubernetes would refuse the amounts, which must be a result of Fit.
// The error ends with the name of the LimitRange, so that a caller can add its namespace.
func (r Range) Check(a Amounts) error {
	switch {
	case r.min.amount != nil && a.Request.Cmp(*r.min.amount) < 0:
		return fmt.Errorf("the %s request %s is below the minimum of %s in LimitRange %s",
			r.name, &a.Request, r.min.amount, r.min.limitRange)
	case r.max.amount != nil && a.Limit.Cmp(*r.max.amount) > 0:
		return fmt.Errorf("the %s limit %s is above the maximum of %s in LimitRange %s",
			r.name, a.Limit, r.max.amount, r.max.limitRange)
	case r.ratio.amount != nil && (a.Request.IsZero() || r.exceedsRatio(a.Request, *a.Limit)):
		return fmt.Errorf("the %s limit %s is more than %s times the request %s, which is the maxLimitRequestRatio in LimitRange %s",
			r.name, a.Limit, r.ratio.amount, &a.Request, r.ratio.limitRange)
	}
	return nil
}

// Lowest returns a copy of the lowest amount. It skips nil amounts, and returns nil if all are nil.
func Lowest(amounts ...*resource.Quantity) *resource.Quantity { return extreme(amounts, lower) }

// Highest returns a copy of the highest amount. It skips nil amounts, and returns nil if all are nil.
func Highest(amounts ...*resource.Quantity) *resource.Quantity { return extreme(amounts, higher) }

// extreme returns the lowest or the highest amount. It returns a copy, so that a request and a limit never share memory.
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
