package plan

import (
	"regexp"
	"time"

	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

const (
	defaultDrainTimeout = "60s"
	// defaultDrainLimit holds in a class that states no limit.
	defaultDrainLimit = "10m"
)

// ParseDrainTimeout reads a claim's drainTimeout, and takes just what the CRDs take.
func ParseDrainTimeout(text string) (time.Duration, error) {
	form := regexp.MustCompile(`^([0-9]{1,5}(ms|s|m|h))+$`)
	timeout, err := time.ParseDuration(text)
	if err != nil || len(text) > 32 || !form.MatchString(text) || timeout > time.Hour {
		return 0, fault.Errorf("not a time from 0s to 1h").WithRemedy("write whole numbers with units, such as 90s or 1m30s")
	}
	return timeout, nil
}

func checkDrainTimeout(text string) *fault.Fault {
	if _, err := ParseDrainTimeout(text); err != nil {
		return fault.New(ReasonInvalidValue, "drainTimeout %q is %w", text, err)
	}
	return nil
}

// isShorter compares two drain timeouts. It is false if either is empty or malformed.
func isShorter(x, y string) bool {
	first, firstErr := time.ParseDuration(x)
	second, secondErr := time.ParseDuration(y)
	return firstErr == nil && secondErr == nil && first < second
}

// defaultDrain is the drainTimeout of a claim that names none.
func defaultDrain(class *berthv1.LoadBalancerClass) string {
	switch {
	case class.Spec.Defaults.DrainTimeout != "":
		return class.Spec.Defaults.DrainTimeout
	case isShorter(class.Spec.Limits.DrainTimeout, defaultDrainTimeout):
		return class.Spec.Limits.DrainTimeout
	}
	return defaultDrainTimeout
}

func checkDrainLimit(timeout string, class *berthv1.LoadBalancerClass) *fault.Fault {
	limit := class.Spec.Limits.DrainTimeout
	if limit == "" {
		limit = defaultDrainLimit
		if isShorter(limit, class.Spec.Defaults.DrainTimeout) {
			limit = class.Spec.Defaults.DrainTimeout
		}
	}
	if !isShorter(limit, timeout) {
		return nil
	}
	return fault.New(ReasonLimitExceeded, "drainTimeout %s is above the limit of %s in class %s", timeout, limit, class.Name).
		WithRemedy("ask for less, or ask an admin to raise limits.drainTimeout")
}

// DrainTimeout is how long a stopping proxy lets connections finish.
func (s *Serving) DrainTimeout() time.Duration {
	timeout, err := ParseDrainTimeout(s.Settings.DrainTimeout)
	if err != nil { // settings that an earlier release accepted have none
		timeout, _ = ParseDrainTimeout(defaultDrainTimeout)
	}
	return timeout
}
